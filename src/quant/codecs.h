/* codecs.h: the rows of the weight type table, and what their files share.
 *
 * Codecs are plain C with fixed trip counts and no branches in inner loops, which compilers
 * vectorise for the base instruction set. They use IEEE operations alone, so a model that is
 * quantised at load has the same bits on every machine. */
#pragma once
#include "base/fp.h"
#include "quant/weight_type.h"

extern const weight_format WEIGHT_FORMAT_F32, WEIGHT_FORMAT_F16, WEIGHT_FORMAT_BF16,
    WEIGHT_FORMAT_F8_E4M3;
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
    X(MXFP4, 32, 17, encode_mxfp4)                                                                 \
    X(NVFP4, 64, 36, NULL)                                                                         \
    X(Q1_0, 128, 18, NULL)                                                                         \
    X(Q2_0, 64, 18, NULL)
#define DECLARE_FORMAT(name, ...) extern const weight_format WEIGHT_FORMAT_##name;
WEIGHT_INTEGER_TYPES(DECLARE_FORMAT)
#undef DECLARE_FORMAT

/* The magnitude of an E4M3 float, in units of 2^-9. Its NaN is not told apart. */
static inline int32_t e4m3_units(uint8_t byte) {
    const int32_t exponent = byte >> 3 & 15;
    const int32_t is_normal = exponent > 0;
    return (8 * is_normal + (byte & 7)) << (exponent - is_normal);
}

static inline float e4m3_load(uint8_t byte) {
    const uint32_t magnitude = fp_to_bits((float)e4m3_units(byte) * 0x1p-9f);
    const uint32_t nan = (byte & 0x7F) == 0x7F ? 0x7FC00000 : 0;
    return fp_from_bits((uint32_t)(byte & 0x80) << 24 | magnitude | nan);
}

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
