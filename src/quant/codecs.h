/* codecs.h: the rows of the weight type table, and what their files share.
 *
 * Codecs are plain C with fixed trip counts and no branches in inner loops, which compilers
 * vectorise for the base instruction set. They use IEEE operations alone, so a model that is
 * quantised at load has the same bits on every machine. */
#pragma once
#include "base/fp.h"
#include "quant/weight_type.h"

extern const weight_format WEIGHT_FORMAT_F32, WEIGHT_FORMAT_F16, WEIGHT_FORMAT_BF16;
extern const weight_format WEIGHT_FORMAT_Q4_0, WEIGHT_FORMAT_Q4_1, WEIGHT_FORMAT_Q5_0,
    WEIGHT_FORMAT_Q5_1, WEIGHT_FORMAT_Q8_0;
extern const weight_format WEIGHT_FORMAT_Q4_K, WEIGHT_FORMAT_Q5_K, WEIGHT_FORMAT_Q6_K;

/* The types of quant/integers.c: name, values and bytes of a block, encoder. */
#define WEIGHT_INTEGER_TYPES(X)                                                                    \
    X(Q2_K, 256, 84, NULL)                                                                         \
    X(Q3_K, 256, 110, NULL)                                                                        \
    X(IQ1_S, 256, 50, NULL)                                                                        \
    X(IQ1_M, 256, 56, NULL)                                                                        \
    X(IQ2_XXS, 256, 66, NULL)                                                                      \
    X(IQ2_XS, 256, 74, NULL)                                                                       \
    X(IQ2_S, 256, 82, NULL)                                                                        \
    X(IQ3_XXS, 256, 98, NULL)                                                                      \
    X(IQ3_S, 256, 110, NULL)                                                                       \
    X(IQ4_NL, 32, 18, NULL)                                                                        \
    X(IQ4_XS, 256, 136, NULL)                                                                      \
    X(MXFP4, 32, 17, encode_mxfp4)
#define DECLARE_FORMAT(name, ...) extern const weight_format WEIGHT_FORMAT_##name;
WEIGHT_INTEGER_TYPES(DECLARE_FORMAT)
#undef DECLARE_FORMAT

static inline float half_load(const uint8_t *bytes) {
    return fp_from_f16((uint16_t)(bytes[0] | bytes[1] << 8));
}

static inline void half_store(uint8_t *bytes, float x) {
    const uint16_t half = fp_to_f16(x);
    bytes[0] = (uint8_t)half;
    bytes[1] = (uint8_t)(half >> 8);
}

/* These give `b` if either is NaN, as the vector instructions do. */
static inline float float_min(float a, float b) {
    return a < b ? a : b;
}

static inline float float_max(float a, float b) {
    return a > b ? a : b;
}

/* 0 where the reciprocal would overflow: such a scale is 0 as a half anyway. */
static inline float scale_inverse(float scale) {
    return scale > 0x1p-120f || scale < -0x1p-120f ? 1.0f / scale : 0.0f;
}
