/* row_kernels.h: the kernels that walk along one row. */
#pragma once
#include "exec/cpu/simd/vector.h"

static ALWAYS_INLINE float find_peak(const float *values, size_t n) {
    vi peaks = {0};
    UNROLL
    for (size_t i = 0; i < n; i += LANES) {
        peaks = vi_max(peaks, vi_load(values + i) & 0x7FFFFFFF);
    }
    return fp_from_bits((uint32_t)vi_reduce_max(peaks));
}

static ALWAYS_INLINE void quantize_run(const float *values, float factor, int8_t *codes,
                                       int32_t sums[2]) {
    vi lanes[RUN_VALUES / LANES];
    UNROLL
    for (size_t v = 0; v < RUN_VALUES / LANES; v++) {
        lanes[v] =
            (vi)vf_fma(vf_load(values + v * LANES), vf_splat(factor), vf_splat(ROUNDING_BIAS));
    }
    store_run(lanes, codes, sums);
}

static void quantize_small(const float *values, size_t n_values, input_chunk *out) {
    /* Two passes, so that no run waits for its own reduction and division. */
    float factors[CHUNK_RUNS];
    const size_t n_runs = n_values / RUN_VALUES;
    for (size_t run = 0; run < n_runs; run++) {
        const float peak = find_peak(values + run * RUN_VALUES, RUN_VALUES);
        factors[run] = quantize_factor(peak);
        out->small.scales[run] = quantize_scale(peak);
    }
    for (size_t run = 0; run < n_runs; run++) {
        int32_t sums[2];
        quantize_run(values + run * RUN_VALUES, factors[run], out->codes + run * RUN_VALUES, sums);
        out->small.negated_sums[run] = -(sums[0] + sums[1]);
    }
}

static void quantize_large(const float *values, input_chunk *out) {
    const float peak = find_peak(values, CHUNK_VALUES);
    const float factor = quantize_factor(peak);
    out->large.scale = quantize_scale(peak);
    for (size_t run = 0; run < CHUNK_RUNS; run++) {
        int32_t sums[2];
        quantize_run(values + run * RUN_VALUES, factor, out->codes + run * RUN_VALUES, sums);
        out->large.sums_of_16[2 * run] = (int16_t)sums[0];
        out->large.sums_of_16[2 * run + 1] = (int16_t)sums[1];
        out->large.sums_of_32[run] = (int16_t)(sums[0] + sums[1]);
    }
}

static ALWAYS_INLINE float row_sum(const float *in, size_t n, float mean, bool squared) {
    vf totals[SUM_LANES / LANES] = {{0}};
    size_t i = 0;
    for (; i + SUM_LANES <= n; i += SUM_LANES) {
        UNROLL
        for (size_t v = 0; v < SUM_LANES / LANES; v++) {
            const vf x = vf_load(in + i + v * LANES) - mean;
            totals[v] = vf_fma(x, squared ? x : vf_splat(1.0f), totals[v]);
        }
    }
    float lanes[SUM_LANES];
    memcpy(lanes, totals, sizeof lanes);
    return lanes_finish(lanes, in, i, n, mean, squared);
}

/* element_scale of in - mean. */
static ALWAYS_INLINE void scale_row(const float *in, float mean, float factor, const float *weights,
                                    const float *addends, size_t n, float *out) {
    size_t i = 0;
    for (; i + LANES <= n; i += LANES) {
        vf scaled = (vf_load(in + i) - mean) * factor;
        scaled = weights != NULL ? scaled * vf_load(weights + i) : scaled;
        vf_store(out + i, addends != NULL ? scaled + vf_load(addends + i) : scaled);
    }
    for (; i < n; i++) {
        out[i] = element_scale(in[i] - mean, factor, weights, addends, i);
    }
}

static void normalize(const norm_terms *terms, const float *in, size_t n, float *out) {
    const float mean = terms->kind == NORM_LAYER ? row_sum(in, n, 0.0f, false) / (float)n : 0.0f;
    const float factor = norm_factor(terms, row_sum(in, n, mean, true), n);
    scale_row(in, mean, factor, terms->weight, terms->bias, n, out);
}

static void scale(const float *in, float factor, const float *weights, bool accumulate, size_t n,
                  float *out) {
    scale_row(in, 0.0f, factor, weights, accumulate ? out : NULL, n, out);
}

static void add(const float *in, size_t n, float *total) {
    size_t i = 0;
    for (; i + LANES <= n; i += LANES) {
        vf_store(total + i, vf_load(total + i) + vf_load(in + i));
    }
    for (; i < n; i++) {
        total[i] += in[i];
    }
}

static ALWAYS_INLINE vf vf_softplus(vf x) {
    const vf t = vf_exp(-(vf)((vi)x & 0x7FFFFFFF));
    const vf z = t / (2.0f + t);
    vf sum = vf_splat(LOG_SERIES[0]);
    UNROLL
    for (size_t i = 1; i < COUNT_OF(LOG_SERIES); i++) {
        sum = vf_fma(sum, z * z, vf_splat(LOG_SERIES[i]));
    }
    return vf_fma(z, sum, vf_max(x, vf_splat(0.0f)));
}

static ALWAYS_INLINE vf vf_activate(activation_kind kind, vf x, vf factor) {
    switch (kind) {
    case ACTIVATION_SILU:
        return x / (1.0f + vf_exp(-x)) * factor;
    case ACTIVATION_GELU:
        return x / (1.0f + vf_exp(-(x * (GELU_LINEAR + GELU_CUBIC * (x * x))))) * factor;
    case ACTIVATION_SIGMOID:
        return 1.0f / (1.0f + vf_exp(-x)) * factor;
    case ACTIVATION_TANH:
        return (2.0f / (1.0f + vf_exp(-2.0f * x)) - 1.0f) * factor;
    case ACTIVATION_SOFTPLUS:
        return vf_softplus(x) * factor;
    case ACTIVATION_EXP:
        return vf_exp(x) * factor;
    case ACTIVATION_SQUARED_RELU:
        x = vf_max(vf_splat(0.0f), x);
        return x * x * factor;
    default:
        x = vf_min(vf_splat(SWIGLU_LIMIT), x);
        factor = vf_max(vf_splat(-SWIGLU_LIMIT), vf_min(vf_splat(SWIGLU_LIMIT), factor));
        return x / (1.0f + vf_exp(-SWIGLU_SLOPE * x)) * (factor + 1.0f);
    }
}

static void activate(activation_kind kind, const float *gates, const float *factors, size_t n,
                     float *out) {
    size_t i = 0;
    for (; i + LANES <= n; i += LANES) {
        const vf factor = factors != NULL ? vf_load(factors + i) : vf_splat(1.0f);
        vf_store(out + i, vf_activate(kind, vf_load(gates + i), factor));
    }
    for (; i < n; i++) {
        out[i] = element_activate(kind, gates[i], factors != NULL ? factors[i] : 1.0f);
    }
}

static void rotate(rope_pairing pairing, float *head, size_t n_pairs, const float *cosines,
                   const float *sines) {
    size_t pair = 0;
    for (; pair + LANES <= n_pairs; pair += LANES) {
        const bool halves = pairing == ROPE_HALVES;
        const size_t i = halves ? pair : 2 * pair;
        const size_t j = halves ? pair + n_pairs : 2 * pair + LANES;
        const vf x = vf_load(head + i);
        const vf y = vf_load(head + j);
        const vf x_partner = halves ? y : vf_swap_pairs(x);
        const vf y_partner = halves ? x : vf_swap_pairs(y);
        vf_store(head + i, x * vf_load(cosines + i) + x_partner * vf_load(sines + i));
        vf_store(head + j, y * vf_load(cosines + j) + y_partner * vf_load(sines + j));
    }
    for (; pair < n_pairs; pair++) {
        element_rotate(pairing, head, pair, n_pairs, cosines, sines);
    }
}

static void to_f16(const float *in, size_t n, uint16_t *out) {
    size_t i = 0;
    for (; i + LANES <= n; i += LANES) {
        const vf x = vf_load(in + i);
        vf_store_f16(out + i, vf_min(vf_splat(F16_MAX), vf_max(vf_splat(-F16_MAX), x)));
    }
    for (; i < n; i++) {
        out[i] = element_to_f16(in[i]);
    }
}
