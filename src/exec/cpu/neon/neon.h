/* neon.h: the primitives of 64-bit Arm with the dot product extension: 32 registers of 4 lanes.
 *
 * Its dot product takes two signed bytes. Codes of up to seven bits are that already, and whole
 * bytes are centred first. */
#pragma once
#include <arm_neon.h>

enum {
    LANES = 4,
    QUANT_ROWS = 4,
    QUANT_VECTORS = 4,
    LONE_ROW_VECTORS = 4,
    FLOAT_ROWS = 4,
    ATTEND_QUERIES = 4,
    FLOAT_SUM_VECTORS = 24,
    PREFETCH_BYTES = 8192,
    PREFETCH_STRANDS = 1,
    PREFETCH_LOCALITY = 3,
};

#include "exec/cpu/simd/wide_dots.h"

static ALWAYS_INLINE vf vf_fma(vf a, vf b, vf c) {
    return vfmaq_f32(c, a, b);
}

/* The instructions for these two treat NaN and zeros of either sign otherwise than the twin. */
static ALWAYS_INLINE vf vf_max(vf a, vf b) {
    return vbslq_f32(vcgtq_f32(a, b), a, b);
}

static ALWAYS_INLINE vf vf_min(vf a, vf b) {
    return vbslq_f32(vcltq_f32(a, b), a, b);
}

static ALWAYS_INLINE vf vf_sqrt(vf v) {
    return vsqrtq_f32(v);
}

static ALWAYS_INLINE vi vi_multiply_high(vi a, vi b) {
    return (vi)vqrdmulhq_s16((int16x8_t)a, (int16x8_t)b);
}

static ALWAYS_INLINE vi vi_max(vi a, vi b) {
    return vmaxq_s32(a, b);
}

static ALWAYS_INLINE float vf_reduce_max(vf v) {
    return vmaxvq_f32(v);
}

static ALWAYS_INLINE int32_t vi_reduce_max(vi v) {
    return vmaxvq_s32(v);
}

static ALWAYS_INLINE vf vf_swap_pairs(vf v) {
    return vrev64q_f32(v);
}

static ALWAYS_INLINE vf vf_add_neighbours(vf a, vf b) {
    return vpaddq_f32(a, b);
}

static ALWAYS_INLINE vf vf_load_f16(const void *halves) {
    return vcvt_f32_f16(vreinterpret_f16_u8(vld1_u8(halves)));
}

static ALWAYS_INLINE vf vf_load_bf16(const void *halves) {
    return (vf)vshll_n_u16(vreinterpret_u16_u8(vld1_u8(halves)), 16);
}

static ALWAYS_INLINE void vf_store_f16(void *halves, vf v) {
    vst1_u8(halves, vreinterpret_u8_f16(vcvt_f16_f32(v)));
}

static ALWAYS_INLINE void store_run(const vi lanes[RUN_VALUES / LANES], int8_t *codes,
                                    int32_t sums[2]) {
    UNROLL
    for (size_t half = 0; half < 2; half++) {
        const vi *four = lanes + 4 * half;
        const int16x8_t first = vuzp1q_s16((int16x8_t)four[0], (int16x8_t)four[1]);
        const int16x8_t last = vuzp1q_s16((int16x8_t)four[2], (int16x8_t)four[3]);
        const int8x16_t bytes = vuzp1q_s8((int8x16_t)first, (int8x16_t)last);
        vst1q_s8(codes + 16 * half, bytes);
        sums[half] = vaddlvq_s8(bytes);
    }
}

static ALWAYS_INLINE vu vu_load_bytes(const void *bytes) {
    return vmovl_u16(vget_low_u16(vmovl_u8(vget_low_u8((uint8x16_t)vi_splat_word(bytes)))));
}

static ALWAYS_INLINE vu vu_load_table(const void *bytes) {
    return (vu)vld1q_u8(bytes);
}

static ALWAYS_INLINE vu vu_shuffle_bytes(vu table, vu indices) {
    return (vu)vqtbl1q_u8((uint8x16_t)table, (uint8x16_t)indices);
}

static ALWAYS_INLINE vu vu_add_where_set(vu to, vu flags, uint32_t bits, uint32_t amounts) {
    const vu is_set = (vu)vtstq_u8((uint8x16_t)flags, (uint8x16_t)(bits + (vu){0}));
    return (vu)((vb)to + (vb)(is_set & amounts));
}

static ALWAYS_INLINE void vi_zip(vi a, vi b, vi out[2]) {
    out[0] = vzip1q_s32(a, b);
    out[1] = vzip2q_s32(a, b);
}

static ALWAYS_INLINE vi dot_pairs(vi total, vi a, vi b) {
    const int16x8_t x = (int16x8_t)a;
    const int16x8_t y = (int16x8_t)b;
    return total + vpaddq_s32(vmull_s16(vget_low_s16(x), vget_low_s16(y)), vmull_high_s16(x, y));
}

/* Each half of a pair has a sum of its own, so that a product takes two instructions, not four. */
#define HAS_PAIR_SUMS
typedef struct {
    vi low, high;
} pair_sums;

static ALWAYS_INLINE pair_sums pair_sums_add(pair_sums sums, vi a, vi b) {
    const int16x8_t x = (int16x8_t)a;
    const int16x8_t y = (int16x8_t)b;
    return (pair_sums){vmlal_s16(sums.low, vget_low_s16(x), vget_low_s16(y)),
                       vmlal_high_s16(sums.high, x, y)};
}

static ALWAYS_INLINE vi pair_sums_total(pair_sums sums) {
    return vpaddq_s32(sums.low, sums.high);
}

static ALWAYS_INLINE vi vi_pin(vi sum) {
    return sum;
}

static ALWAYS_INLINE vi vi_in_register(vi v) {
    return v;
}

/* i8mm has dot products of its own. */
#ifndef HAS_DOT_STEPS
static ALWAYS_INLINE bool dot_centres(size_t bits) {
    return bits == 8;
}

static ALWAYS_INLINE vi dot_step(size_t bits, vi partial, vi weights, vi inputs) {
    const vu codes = bits == 8 ? (vu)weights ^ 0x80808080u : (vu)weights;
    return vdotq_s32(partial, (int8x16_t)codes, (int8x16_t)inputs);
}
#endif
