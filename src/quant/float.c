/* float.c: F32, F16, BF16 and F8_E4M3 rows. Runs of values take branch-free forms of fp.h's
 * conversions, which give the same bits and vectorise. */
#include "quant/codecs.h"

enum { RUN_VALUES = 32 };

static ALWAYS_INLINE uint32_t select_bits(bool condition, uint32_t if_true, uint32_t if_false) {
    const uint32_t mask = -(uint32_t)condition;
    return (if_true & mask) | (if_false & ~mask);
}

static ALWAYS_INLINE float widen_f16(uint16_t half) {
    const int32_t rest = half & 0x7FFF;
    const uint32_t exponent_shift = select_bits(rest >= 0x7C00, 224u << 23, 112u << 23);
    const uint32_t normal = ((uint32_t)rest << 13) + exponent_shift;
    const uint32_t subnormal = fp_to_bits((float)rest * 0x1p-24f);
    return fp_from_bits((uint32_t)(half & 0x8000) << 16 |
                        select_bits(rest < 0x400, subnormal, normal));
}

static ALWAYS_INLINE uint16_t narrow_f16(float x) {
    const uint32_t rest = fp_to_bits(x) & 0x7FFFFFFF;
    const int32_t magnitude = (int32_t)rest;
    const uint32_t subnormal = fp_to_bits(fp_from_bits(rest) + 0.5f) - fp_to_bits(0.5f);
    uint32_t half = (rest - (112u << 23) + 0xFFF + (rest >> 13 & 1)) >> 13;
    half = select_bits(magnitude < (int32_t)fp_to_bits(0x1p-14f), subnormal, half);
    half = select_bits(magnitude >= (int32_t)fp_to_bits(65520.0f), 0x7C00, half);
    half = select_bits(magnitude > 0x7F800000, 0x7E00 | (rest >> 13 & 0x3FF), half);
    return (uint16_t)((fp_to_bits(x) >> 16 & 0x8000) | half);
}

static ALWAYS_INLINE uint16_t narrow_bf16(float x) {
    const uint32_t bits = fp_to_bits(x);
    const bool is_nan = (int32_t)(bits & 0x7FFFFFFF) > 0x7F800000;
    return (uint16_t)(select_bits(is_nan, bits | 0x400000, bits + 0x7FFF + (bits >> 16 & 1)) >> 16);
}

static ALWAYS_INLINE void widen_row(const uint8_t *bytes, float *restrict values, size_t n_values,
                                    float (*widen)(uint16_t)) {
    uint16_t halves[RUN_VALUES];
    size_t done = 0;
    for (; done + RUN_VALUES <= n_values; done += RUN_VALUES) {
        memcpy(halves, bytes + 2 * done, sizeof halves);
        for (size_t i = 0; i < RUN_VALUES; i++) {
            values[done + i] = widen(halves[i]);
        }
    }
    for (; done < n_values; done++) {
        memcpy(halves, bytes + 2 * done, sizeof *halves);
        values[done] = widen(halves[0]);
    }
}

static ALWAYS_INLINE void narrow_row(const float *restrict values, uint8_t *bytes, size_t n_values,
                                     uint16_t (*narrow)(float)) {
    uint16_t halves[RUN_VALUES];
    size_t done = 0;
    for (; done + RUN_VALUES <= n_values; done += RUN_VALUES) {
        for (size_t i = 0; i < RUN_VALUES; i++) {
            halves[i] = narrow(values[done + i]);
        }
        memcpy(bytes + 2 * done, halves, sizeof halves);
    }
    for (; done < n_values; done++) {
        halves[0] = narrow(values[done]);
        memcpy(bytes + 2 * done, halves, sizeof *halves);
    }
}

static void decode_f32(const void *blocks, float *values, size_t n_values) {
    memcpy(values, blocks, n_values * sizeof *values);
}

static void encode_f32(const float *values, void *blocks, size_t n_values) {
    memcpy(blocks, values, n_values * sizeof *values);
}

static void decode_f16(const void *blocks, float *values, size_t n_values) {
    widen_row(blocks, values, n_values, widen_f16);
}

static void encode_f16(const float *values, void *blocks, size_t n_values) {
    narrow_row(values, blocks, n_values, narrow_f16);
}

static void decode_bf16(const void *blocks, float *values, size_t n_values) {
    widen_row(blocks, values, n_values, fp_from_bf16);
}

static void encode_bf16(const float *values, void *blocks, size_t n_values) {
    narrow_row(values, blocks, n_values, narrow_bf16);
}

static void decode_e4m3(const void *blocks, float *values, size_t n_values) {
    const uint8_t *bytes = blocks;
    for (size_t i = 0; i < n_values; i++) {
        values[i] = e4m3_load(bytes[i]);
    }
}

const weight_format WEIGHT_FORMAT_F8_E4M3 = {"F8_E4M3", 1, 1, decode_e4m3, NULL};
const weight_format WEIGHT_FORMAT_F32 = {"F32", 1, 4, decode_f32, encode_f32};
const weight_format WEIGHT_FORMAT_F16 = {"F16", 1, 2, decode_f16, encode_f16};
const weight_format WEIGHT_FORMAT_BF16 = {"BF16", 1, 2, decode_bf16, encode_bf16};
