/* fp.h: 16-bit floats, and elementary functions that give the same bits on every machine.
 * The C library's differ between versions, so nothing that decides a token may call them. */
#pragma once
#include <string.h>

#include "base/common.h"

static inline uint32_t fp_to_bits(float x) {
    uint32_t bits;
    memcpy(&bits, &x, sizeof bits);
    return bits;
}

static inline float fp_from_bits(uint32_t bits) {
    float x;
    memcpy(&x, &bits, sizeof x);
    return x;
}

static inline float fp_from_f16(uint16_t half) {
    const uint32_t sign = (uint32_t)(half & 0x8000) << 16;
    const uint32_t rest = half & 0x7FFFu;
    if (rest >= 0x7C00) {
        return fp_from_bits(sign | 0x7F800000 | rest << 13);
    }
    if (rest < 0x400) {
        return fp_from_bits(sign | fp_to_bits((float)rest * 0x1p-24f));
    }
    return fp_from_bits(sign | ((rest << 13) + (112u << 23)));
}

/* To nearest, ties to even, as the hardware instructions round. */
static inline uint16_t fp_to_f16(float x) {
    const uint32_t sign = fp_to_bits(x) >> 16 & 0x8000;
    const uint32_t rest = fp_to_bits(x) & 0x7FFFFFFF;
    if (rest > 0x7F800000) {
        return (uint16_t)(sign | 0x7E00 | (rest >> 13 & 0x3FF));
    }
    if (rest >= fp_to_bits(65520.0f)) {
        return (uint16_t)(sign | 0x7C00);
    }
    if (rest < fp_to_bits(0x1p-14f)) {
        /* Floats near 0.5 are 2^-24 apart, like subnormal halves: the sum does the rounding. */
        return (uint16_t)(sign | (fp_to_bits(fp_from_bits(rest) + 0.5f) - fp_to_bits(0.5f)));
    }
    return (uint16_t)(sign | (rest - (112u << 23) + 0xFFF + (rest >> 13 & 1)) >> 13);
}

static inline float fp_from_bf16(uint16_t half) {
    return fp_from_bits((uint32_t)half << 16);
}

static inline uint16_t fp_to_bf16(float x) {
    const uint32_t bits = fp_to_bits(x);
    if ((bits & 0x7FFFFFFF) > 0x7F800000) {
        return (uint16_t)(bits >> 16 | 0x40);
    }
    return (uint16_t)((bits + 0x7FFF + (bits >> 16 & 1)) >> 16);
}

/* Each is within a few units in the last place. */
double fp_exp(double x);
double fp_log(double x);
void fp_sincos(double x, double *sine, double *cosine); /* for |x| < 2^30 */
