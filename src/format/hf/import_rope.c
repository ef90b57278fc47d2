/* import_rope.c: transformers' settings for RoPE, of either generation, as GGUF's keys. */
#include <math.h>

#include "base/fp.h"
#include "format/hf/import.h"

/* `rope` holds the scaling's settings, in either generation's place. */
typedef struct {
    value rope;
    double base;
    size_t n_turned;
} rope_settings;

static size_t original_tokens(hf_import *in, value rope) {
    const char *setting = "original_max_position_embeddings";
    const size_t n_trained = hf_get_count(in, in->config, "max_position_embeddings", 0);
    return hf_get_count(in, in->config, setting, hf_get_count(in, rope, setting, n_trained));
}

static double turned_share(hf_import *in, value rope) {
    const char *setting = "partial_rotary_factor";
    const double share = hf_get_real(in, rope, setting, hf_get_real(in, in->config, setting, 1));
    if (share > 1) {
        hf_refuse(in, ERROR_INPUT, setting, value_float(share), "more than a whole head");
    }
    return fmin(share, 1);
}

/* Adds `rope_freqs`, and returns its values to be filled in. NULL after a failure. */
static float *add_divisors(hf_import *in, size_t n_pairs) {
    if (in->code != ERROR_NONE) {
        return NULL;
    }
    float *divisors = arena_alloc(in->file->mem, n_pairs, sizeof *divisors);
    hf_put_vector(in, "rope_freqs.weight", divisors, n_pairs);
    return divisors;
}

static void import_linear(hf_import *in, const rope_settings *r) {
    hf_put(in, "rope.scaling.type", value_text("linear"));
    hf_put_real(in, "rope.scaling.factor", hf_get_real(in, r->rope, "factor", 0));
}

static double yarn_magnitude(double factor, double strength) {
    return factor > 1 ? 1 + 0.1 * strength * fp_log(factor) : 1;
}

static void import_yarn(hf_import *in, const rope_settings *r) {
    const double factor = hf_get_real(in, r->rope, "factor", 0);
    hf_put(in, "rope.scaling.type", value_text("yarn"));
    hf_put_real(in, "rope.scaling.factor", factor);
    hf_put_count(in, "rope.scaling.original_context_length", original_tokens(in, r->rope));
    hf_put_real(in, "rope.scaling.yarn_beta_fast", hf_get_real(in, r->rope, "beta_fast", 32));
    hf_put_real(in, "rope.scaling.yarn_beta_slow", hf_get_real(in, r->rope, "beta_slow", 1));
    /* To transformers it is true if it is absent, and false if it is null. */
    const bool is_absent = value_get(r->rope, "truncate").kind == VALUE_UNDEFINED;
    hf_put(in, "rope.scaling.yarn_truncate",
           value_bool(hf_get_flag(in, r->rope, "truncate", is_absent)));
    /* transformers' settings replace the usual magnitude, while GGUF's key multiplies it. */
    const double usual = yarn_magnitude(factor, 1);
    const double strength = hf_get_real_or_zero(in, r->rope, "mscale");
    const double all_strength = hf_get_real_or_zero(in, r->rope, "mscale_all_dim");
    const double implied =
        strength > 0 && all_strength > 0
            ? yarn_magnitude(factor, strength) / yarn_magnitude(factor, all_strength)
            : usual;
    /* Latent attention takes the second into its scale, and then RoPE has none of its own. */
    const bool is_in_scale = hf_family_has(in->family, HF_LATENT) && all_strength > 0;
    if (is_in_scale) {
        hf_put_real(in, "rope.scaling.yarn_log_multiplier", 0.1 * all_strength);
    }
    hf_put_real(in, "rope.scaling.attn_factor",
                hf_get_real(in, r->rope, "attention_factor", implied) / (is_in_scale ? 1 : usual));
}

/* Slow pairs are slowed by the factor, fast ones are kept, and those between are blended. */
static void import_llama3(hf_import *in, const rope_settings *r) {
    const double factor = hf_get_real(in, r->rope, "factor", 0);
    const double low = hf_get_real(in, r->rope, "low_freq_factor", 0);
    const double high = hf_get_real(in, r->rope, "high_freq_factor", 0);
    const double n_tokens = (double)original_tokens(in, r->rope);
    const size_t n_pairs = r->n_turned / 2;
    float *divisors = add_divisors(in, n_pairs);
    for (size_t i = 0; divisors != NULL && i < n_pairs; i++) {
        const double frequency = fp_exp(-fp_log(r->base) * (double)i / (double)n_pairs);
        const double n_turns = n_tokens * frequency / (2 * M_PI);
        const double kept = n_turns <= low    ? 0
                            : n_turns >= high ? 1
                                              : (n_turns - low) / (high - low);
        divisors[i] = (float)(1 / ((1 - kept) / factor + kept));
    }
}

/* Only the fastest pairs turn. GGUF stops the others by dividing their frequencies away. */
static void import_proportional(hf_import *in, const rope_settings *r) {
    const double factor = hf_get_real(in, r->rope, "factor", 1);
    const double n_turning = floor(turned_share(in, r->rope) * (double)r->n_turned / 2);
    float *divisors = add_divisors(in, r->n_turned / 2);
    for (size_t i = 0; divisors != NULL && i < r->n_turned / 2; i++) {
        divisors[i] = (double)i < n_turning ? (float)factor : 1e30f;
    }
}

static const struct {
    const char *name;
    void (*run)(hf_import *in, const rope_settings *r);
} ROPE_TYPES[] = {{"linear", import_linear},
                  {"yarn", import_yarn},
                  {"llama3", import_llama3},
                  {"proportional", import_proportional}};

static value type_of(value rope) {
    const value type = value_get(rope, "rope_type");
    return value_is_set(type) ? type : value_get(rope, "type");
}

static void refuse_scaling(hf_import *in, value type) {
    if (value_is_set(type) && !value_is_text(type, "default")) {
        hf_refuse(in, ERROR_UNSUPPORTED, "rope_type", type, "not supported");
    }
}

/* The settings of the layers that see all keys. Those of the others are imported here. */
static value split_by_layer(hf_import *in, size_t head_width) {
    const value all = hf_get_dict(in, in->config, "rope_parameters");
    const value global = hf_get_dict(in, all, "full_attention");
    if (hf_family_has(in->family, HF_LOCAL_ROPE)) {
        const value local = hf_get_dict(in, all, "sliding_attention");
        const double old_base = hf_get_real(in, in->config, "rope_local_base_freq", 10000);
        hf_put_real(in, "rope.freq_base_swa", hf_get_real(in, local, "rope_theta", old_base));
        refuse_scaling(in, type_of(local));
        if (hf_family_has(in->family, HF_PARTIAL_ROPE)) {
            const double share = hf_get_real(in, local, "partial_rotary_factor", 1);
            hf_put_count(in, "rope.dimension_count_swa",
                         (size_t)((double)head_width * fmin(share, 2)));
        }
    } else if (value_is_set(global)) {
        hf_refuse(in, ERROR_UNSUPPORTED, "rope_parameters", all, "not supported");
    }
    return value_is_set(global) ? global : all;
}

/* Text needs no sections, but llama.cpp requires four. */
static void import_sections(hf_import *in, value rope) {
    static const int64_t usual[] = {11, 11, 10, 0};
    const value given = value_get(rope, "mrope_section");
    const value sections = value_list_create(in->file->mem);
    for (size_t i = 0; i < COUNT_OF(usual); i++) {
        const value v = value_at(given, i);
        const bool is_count = v.kind == VALUE_INT && v.integer >= 0 && v.integer <= INT32_MAX;
        if (value_is_set(given) && (given.kind != VALUE_LIST || (value_is_set(v) && !is_count))) {
            hf_refuse(in, ERROR_INPUT, "mrope_section", given, "not a list of counts");
        }
        value_push(in->file->mem, sections, is_count ? v : value_int(usual[i]));
    }
    hf_put(in, "rope.dimension_sections", sections);
}

static void import_temperature(hf_import *in, value rope) {
    const double strength = hf_get_real_or_zero(in, rope, "llama_4_scaling_beta");
    if (strength > 0) {
        hf_put_real(in, "attention.temperature_scale", strength);
        hf_put_count(in, "attention.temperature_length", original_tokens(in, rope));
    }
}

void hf_import_rope(hf_import *in, size_t head_width) {
    const value parameters = split_by_layer(in, head_width);
    const value old_scaling = hf_get_dict(in, in->config, "rope_scaling");
    rope_settings r = {value_is_set(old_scaling) ? old_scaling : parameters, 0, head_width};
    hf_check_constraints(in, r.rope);
    const double old_base = hf_get_real(in, in->config, "rope_theta", 10000);
    const double new_base = hf_get_real(in, parameters, "rope_theta", old_base);
    r.base = hf_get_real(in, r.rope, "rope_theta", new_base);
    if (hf_family_has(in->family, HF_DELTA_NET) || hf_family_has(in->family, HF_PARTIAL_ROPE)) {
        r.n_turned = (size_t)((double)head_width * turned_share(in, r.rope));
    }
    if (hf_family_has(in->family, HF_PARTIAL_ROPE) && r.n_turned == head_width) {
        r.n_turned = size_min(hf_get_count(in, in->config, "rotary_dim", head_width), head_width);
    }
    if (hf_family_has(in->family, HF_TEMPERATURE)) {
        import_temperature(in, r.rope);
    }
    if (hf_family_has(in->family, HF_ROPE_SECTIONS)) {
        import_sections(in, r.rope);
    }
    hf_put_real(in, "rope.freq_base", r.base);
    hf_put_count(in, "rope.dimension_count", r.n_turned);

    for (size_t i = 0; i < COUNT_OF(ROPE_TYPES); i++) {
        if (value_is_text(type_of(r.rope), ROPE_TYPES[i].name)) {
            ROPE_TYPES[i].run(in, &r);
            return;
        }
    }
    refuse_scaling(in, type_of(r.rope));
}
