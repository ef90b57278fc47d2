/* elements.h: what the kernels compute for one value. The scalar kernels are loops over these, and
 * the SIMD kernels use them for constants and for tails. */
#pragma once
#include <math.h>

#include "base/fp.h"
#include "exec/numerics/kernels.h"

/* Adding this rounds to an integer, which is then in the sum's low bits. */
#define ROUNDING_BIAS 0x1.8p23f
#define F16_MAX 65504.0f

#define EXP_LOWEST (-86.0f) /* below it the result is 0, never a slow subnormal */
#define EXP_HIGHEST 88.0f
#define EXP_LOG2_E 0x1.715476p0f
#define EXP_LN2_HIGH 0x1.62e4p-1f
#define EXP_LN2_LOW 0x1.7f7d1cp-20f
static const float EXP_SERIES[] = {1.0f / 720, 1.0f / 120, 1.0f / 24, 1.0f / 6, 0.5f, 1.0f, 1.0f};

/* gelu(x) = x * sigmoid(x * (GELU_LINEAR + GELU_CUBIC * x^2)) */
#define GELU_LINEAR 1.5957691216f
#define GELU_CUBIC 0.0713548163f
#define SWIGLU_LIMIT 7.0f
#define SWIGLU_SLOPE 1.702f

/* log(1 + t) = z * (this series in z^2), with z = t / (2 + t), for t up to 1. */
static const float LOG_SERIES[] = {2.0f / 13, 2.0f / 11, 2.0f / 9, 2.0f / 7,
                                   2.0f / 5,  2.0f / 3,  2.0f};

/* Within 3e-7, and exactly 1 at 0. */
static inline float element_exp(float x) {
    if (x < EXP_LOWEST) {
        return 0.0f;
    }
    x = x > EXP_HIGHEST ? EXP_HIGHEST : x;
    const float biased = fmaf(x, EXP_LOG2_E, ROUNDING_BIAS);
    const float n = biased - ROUNDING_BIAS;
    const float r = fmaf(n, -EXP_LN2_LOW, fmaf(n, -EXP_LN2_HIGH, x));
    float sum = EXP_SERIES[0];
    for (size_t i = 1; i < COUNT_OF(EXP_SERIES); i++) {
        sum = fmaf(sum, r, EXP_SERIES[i]);
    }
    return sum * fp_from_bits((fp_to_bits(biased) + 127) << 23);
}

static inline float over_one_plus_exp(float numerator, float x) {
    return numerator / (1.0f + element_exp(x));
}

static inline float element_softplus(float x) {
    const float t = element_exp(-fabsf(x));
    const float z = t / (2.0f + t);
    float sum = LOG_SERIES[0];
    for (size_t i = 1; i < COUNT_OF(LOG_SERIES); i++) {
        sum = fmaf(sum, z * z, LOG_SERIES[i]);
    }
    return fmaf(z, sum, x > 0.0f ? x : 0.0f);
}

static inline float element_activate(activation_kind kind, float x, float factor) {
    switch (kind) {
    case ACTIVATION_SILU:
        return over_one_plus_exp(x, -x) * factor;
    case ACTIVATION_GELU:
        return over_one_plus_exp(x, -(x * (GELU_LINEAR + GELU_CUBIC * (x * x)))) * factor;
    case ACTIVATION_SIGMOID:
        return over_one_plus_exp(1.0f, -x) * factor;
    case ACTIVATION_TANH:
        return (over_one_plus_exp(2.0f, -2.0f * x) - 1.0f) * factor;
    case ACTIVATION_SOFTPLUS:
        return element_softplus(x) * factor;
    case ACTIVATION_EXP:
        return element_exp(x) * factor;
    case ACTIVATION_SQUARED_RELU:
        x = 0.0f > x ? 0.0f : x;
        return x * x * factor;
    default:
        x = x > SWIGLU_LIMIT ? SWIGLU_LIMIT : x;
        factor = factor > SWIGLU_LIMIT ? SWIGLU_LIMIT : factor;
        factor = factor < -SWIGLU_LIMIT ? -SWIGLU_LIMIT : factor;
        return over_one_plus_exp(x, -SWIGLU_SLOPE * x) * (factor + 1.0f);
    }
}

static inline float element_scale(float x, float factor, const float *gains, const float *addends,
                                  size_t index) {
    const float scaled = gains != NULL ? x * factor * gains[index] : x * factor;
    return addends != NULL ? scaled + addends[index] : scaled;
}

static inline uint16_t element_to_f16(float x) {
    return fp_to_f16(x > F16_MAX ? F16_MAX : x < -F16_MAX ? -F16_MAX : x);
}

static inline void element_rotate(rope_pairing pairing, float *head, size_t pair, size_t n_pairs,
                                  const float *cosines, const float *sines) {
    const size_t i = pairing == ROPE_HALVES ? pair : 2 * pair;
    const size_t j = pairing == ROPE_HALVES ? pair + n_pairs : 2 * pair + 1;
    const float first = head[i];
    head[i] = first * cosines[i] + head[j] * sines[i];
    head[j] = head[j] * cosines[j] + first * sines[j];
}

/* What a block's values are multiplied by to become codes. `peak` is the largest magnitude, taken
 * over the bits, so that a NaN wins and reaches the logits through the block's scale. */
static inline float quantize_factor(float peak) {
    return peak > 1e-30f ? 127.0f / peak : 0.0f;
}

static inline float quantize_scale(float peak) {
    return peak * (1.0f / 127.0f);
}

/* The same for int16. */
static inline float pair_factor(float peak) {
    return peak > 1e-30f ? 32767.0f / peak : 0.0f;
}

static inline float pair_scale(float peak) {
    return peak * (1.0f / 32767.0f);
}

/* A rotation mixes blocks of the largest power of two that divides the width. */
static inline size_t hadamard_order(size_t width) {
    return width & ~(width - 1);
}

static inline float hadamard_factor(size_t order) {
    return 1.0f / sqrtf((float)order);
}

static inline float lanes_sum(const float lanes[SUM_LANES]) {
    float sums[4];
    for (size_t i = 0; i < 4; i++) {
        sums[i] = (lanes[i] + lanes[i + 8]) + (lanes[i + 4] + lanes[i + 12]);
    }
    return (sums[0] + sums[2]) + (sums[1] + sums[3]);
}

/* Adds (in[i] - mean), or its square, for i in [begin, end) to the lanes, and sums them. */
static inline float lanes_finish(float lanes[SUM_LANES], const float *in, size_t begin, size_t end,
                                 float mean, bool squared) {
    for (size_t i = begin; i < end; i++) {
        const float x = in[i] - mean;
        lanes[i % SUM_LANES] = fmaf(x, squared ? x : 1.0f, lanes[i % SUM_LANES]);
    }
    return lanes_sum(lanes);
}

static inline float norm_factor(const norm_terms *terms, float sum_of_squares, size_t n) {
    return terms->scale / sqrtf(sum_of_squares / (float)n + terms->epsilon);
}
