/* rope.c: rotary frequencies, with linear, Llama 3 and YaRN scaling. */
#include "model/layers/rope.h"

#include <math.h>

#include "base/fp.h"

/* Pairs up to `begin` keep their frequency, pairs from `end` on are slowed by `factor`, and those
 * between are blended. Linear scaling slows them all. */
typedef struct {
    double factor;
    double begin, end;
    double magnitude;
    double spared; /* the share of that blend; the rest is linear scaling */
} scaling;

static const scaling UNSCALED = {1, -2, -1, 1, 0};

/* The pair, as a real number, that makes `n_rotations` in `n_tokens` positions. */
static double pair_rotating(double n_rotations, size_t n_tokens, size_t n_pairs, double log_base) {
    return (double)n_pairs * fp_log((double)n_tokens / (n_rotations * 2 * M_PI)) / log_base;
}

static const char LOG_MULTIPLIER[] = "rope.scaling.yarn_log_multiplier";

static double grown(double factor, double rate) {
    return factor > 1 ? 1 + rate * fp_log(factor) : 1;
}

/* A file's multiplier takes magnitude from RoPE. Latent families hold a tenth of what others do. */
static double yarn_magnitude(builder *b, const rope_request *r, double factor) {
    const double multiplier = builder_real_or_zero(b, LOG_MULTIPLIER);
    return r->is_latent && multiplier > 0 ? 1
                                          : grown(factor, 0.1) / grown(factor, 0.1 * multiplier);
}

double rope_latent_magnitude(builder *b) {
    return value_is_text(builder_key(b, "rope.scaling.type"), "yarn")
               ? grown(builder_real(b, "rope.scaling.factor", 1),
                       builder_real_or_zero(b, LOG_MULTIPLIER))
               : 1;
}

static scaling yarn_scaling(builder *b, const rope_request *r, double factor, double spared,
                            size_t n_pairs, double log_base) {
    const size_t n_tokens =
        builder_count(b, "rope.scaling.original_context_length", NO_LAYER, r->trained_tokens);
    const double fast = builder_real(b, "rope.scaling.yarn_beta_fast", 32);
    const double slow = builder_real(b, "rope.scaling.yarn_beta_slow", 1);
    double begin = pair_rotating(fast, n_tokens, n_pairs, log_base);
    double end = pair_rotating(slow, n_tokens, n_pairs, log_base);
    const value truncate = builder_key(b, "rope.scaling.yarn_truncate");
    if (truncate.kind == VALUE_BOOL ? truncate.boolean : !r->exact_ramp) {
        begin = floor(begin);
        end = ceil(end);
    }
    begin = fmax(begin, 0);
    end = fmax(fmin(end, 2 * (double)n_pairs - 1), begin + 0.001);
    return (scaling){factor, begin, end, yarn_magnitude(b, r, factor), spared};
}

static scaling read_scaling(builder *b, const rope_request *r, size_t n_pairs, double log_base) {
    const value type = builder_key(b, "rope.scaling.type");
    const double factor =
        builder_real(b, "rope.scaling.factor", builder_real(b, "rope.scale_linear", 1));
    const bool is_yarn = value_is_text(type, "yarn");
    const bool is_scaled = is_yarn || !value_is_set(type) || value_is_text(type, "linear");
    if (!is_scaled && !value_is_text(type, "none")) {
        builder_fail(b, ERROR_UNSUPPORTED, "RoPE scaling \"%.64s\" is not supported",
                     type.kind == VALUE_STRING ? type.string.ptr : value_kind_name(type));
    }
    double spared = -1;
    value_to_double(builder_key(b, "rope.scaling.yarn_ext_factor"), &spared);
    spared = spared >= 0 ? spared : is_yarn;
    if (spared > 0) {
        return yarn_scaling(b, r, is_scaled ? factor : 1, spared, n_pairs, log_base);
    }
    /* As in llama.cpp, YaRN's own magnitude replaces this one. */
    const double magnitude = builder_real(b, "rope.scaling.yarn_attn_factor", 1);
    return (scaling){is_scaled ? factor : 1, -2, -1, magnitude, 0};
}

/* M-RoPE's pairs for an axis, 1 or 2: every third from that one on, as many as its section. */
static size_t count_axis_pairs(builder *b, size_t axis, size_t n_pairs) {
    const value section = value_at(builder_key(b, "rope.dimension_sections"), axis);
    const bool is_count = section.kind == VALUE_INT && section.integer > 0;
    return is_count ? size_min((size_t)section.integer, (n_pairs + 2 - axis) / 3) : 0;
}

size_t rope_add_table(builder *b, const rope_request *r) {
    const size_t head_width = r->head_width;
    const size_t n_rotated = builder_count(
        b, r->is_local ? "rope.dimension_count_swa" : "rope.dimension_count", NO_LAYER, head_width);
    const char *usual_key = r->is_local ? "rope.freq_base_swa" : "rope.freq_base";
    const double base =
        builder_real(b, r->base_key != NULL ? r->base_key : usual_key, r->usual_base);
    if (n_rotated % 2 != 0 || n_rotated > head_width || base <= 1) {
        builder_fail(b, ERROR_INPUT, "RoPE with base %g cannot turn %zu values of a head of %zu",
                     base, n_rotated, head_width);
    }
    const size_t n_pairs = n_rotated / 2;
    const double log_base = fp_log(base);
    const scaling s =
        r->is_local || r->is_unscaled ? UNSCALED : read_scaling(b, r, n_pairs, log_base);
    const double magnitude = r->is_local || r->turns_end
                                 ? 1
                                 : s.magnitude * builder_real(b, "rope.scaling.attn_factor", 1);
    const float *divisors = !r->is_local && builder_peek(b, NO_LAYER, "rope_freqs") != NULL
                                ? builder_read_vector(b, NO_LAYER, "rope_freqs.weight", n_pairs)
                                : NULL;
    const size_t n_still = r->turns_end ? head_width / 2 - n_pairs : 0;
    float *frequencies = builder_alloc(b, n_still + n_pairs, sizeof *frequencies);
    for (size_t i = 0; frequencies != NULL && i < n_pairs; i++) {
        const double ramp = fmin(fmax(((double)i - s.begin) / (s.end - s.begin), 0), 1);
        const double slowed = ramp * s.spared + (1 - s.spared);
        const double frequency = fp_exp(-log_base * (double)i / (double)n_pairs) *
                                 (1 - slowed + slowed / s.factor) /
                                 (divisors != NULL ? divisors[i] : 1);
        /* The bound keeps every angle in the range of fp_sincos. */
        if (!(frequency >= 0 && frequency <= 16)) {
            builder_fail(b, ERROR_INPUT, "RoPE scaling gives pair %zu a frequency of %g", i,
                         frequency);
            break;
        }
        frequencies[n_still + i] = (float)(r->turns_back ? -frequency : frequency);
    }
    return builder_add_rope(b, (rope_table){n_still + n_pairs, frequencies, (float)magnitude,
                                            r->pairing, count_axis_pairs(b, 1, n_pairs),
                                            count_axis_pairs(b, 2, n_pairs)});
}
