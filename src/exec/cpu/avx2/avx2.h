/* avx2.h: the primitives of AVX2 with FMA and F16C: 16 registers of 8 lanes.
 *
 * Its byte multiplication gives int16, so partial sums stay that narrow for as many steps as the
 * codes' width allows, and widening them applies a sub-scale for free. */
#pragma once
#include <immintrin.h>

enum {
    LANES = 8,
    QUANT_ROWS = 4,
    QUANT_VECTORS = 2,
    LONE_ROW_VECTORS = 4,
    FLOAT_ROWS = 6,
    ATTEND_QUERIES = 4,
    FLOAT_SUM_VECTORS = 12,
    PREFETCH_BYTES = 8192,
    PREFETCH_STRANDS = 8,
    PREFETCH_LOCALITY = 3,
};

#include "exec/cpu/avx2/x86.h"
#include "exec/cpu/simd/vector.h"

static ALWAYS_INLINE vf vf_fma(vf a, vf b, vf c) {
    return _mm256_fmadd_ps(a, b, c);
}

static ALWAYS_INLINE vf vf_max(vf a, vf b) {
    return _mm256_max_ps(a, b);
}

static ALWAYS_INLINE vf vf_min(vf a, vf b) {
    return _mm256_min_ps(a, b);
}

static ALWAYS_INLINE vf vf_sqrt(vf v) {
    return _mm256_sqrt_ps(v);
}

static ALWAYS_INLINE vi vi_multiply_high(vi a, vi b) {
    return (vi)_mm256_mulhrs_epi16((__m256i)a, (__m256i)b);
}

static ALWAYS_INLINE vi vi_max(vi a, vi b) {
    return (vi)_mm256_max_epi32((__m256i)a, (__m256i)b);
}

static ALWAYS_INLINE float vf_reduce_max(vf v) {
    return x86_reduce_max_ps(v);
}

static ALWAYS_INLINE int32_t vi_reduce_max(vi v) {
    return x86_reduce_max_epi32((__m256i)v);
}

static ALWAYS_INLINE vf vf_swap_pairs(vf v) {
    return _mm256_permute_ps(v, 0xB1);
}

static ALWAYS_INLINE vf vf_add_neighbours(vf a, vf b) {
    const __m256 sums = _mm256_shuffle_ps(a, b, 0x88) + _mm256_shuffle_ps(a, b, 0xDD);
    return (vf)_mm256_permute4x64_pd((__m256d)sums, 0xD8);
}

static ALWAYS_INLINE vf vf_load_f16(const void *halves) {
    return _mm256_cvtph_ps(_mm_loadu_si128(halves));
}

static ALWAYS_INLINE vf vf_load_bf16(const void *halves) {
    return (vf)((vu)_mm256_cvtepu16_epi32(_mm_loadu_si128(halves)) << 16);
}

static ALWAYS_INLINE void vf_store_f16(void *halves, vf v) {
    _mm_storeu_si128(halves, _mm256_cvtps_ph(v, _MM_FROUND_TO_NEAREST_INT));
}

static ALWAYS_INLINE void store_run(const vi lanes[RUN_VALUES / LANES], int8_t *codes,
                                    int32_t sums[2]) {
    const __m256i first = _mm256_packus_epi32((__m256i)(lanes[0] & 255), (__m256i)(lanes[1] & 255));
    const __m256i last = _mm256_packus_epi32((__m256i)(lanes[2] & 255), (__m256i)(lanes[3] & 255));
    const __m256i bytes = _mm256_permutevar8x32_epi32(_mm256_packus_epi16(first, last),
                                                      _mm256_setr_epi32(0, 4, 1, 5, 2, 6, 3, 7));
    sums[0] = x86_store_codes(codes, _mm256_castsi256_si128(bytes));
    sums[1] = x86_store_codes(codes + 16, _mm256_extracti128_si256(bytes, 1));
}

static ALWAYS_INLINE vu vu_load_bytes(const void *bytes) {
    return (vu)_mm256_cvtepu8_epi32(_mm_loadl_epi64(bytes));
}

static ALWAYS_INLINE vu vu_load_table(const void *bytes) {
    return (vu)_mm256_broadcastsi128_si256(_mm_loadu_si128(bytes));
}

static ALWAYS_INLINE vu vu_shuffle_bytes(vu table, vu indices) {
    return (vu)_mm256_shuffle_epi8((__m256i)table, (__m256i)indices);
}

static ALWAYS_INLINE vu vu_add_where_set(vu to, vu flags, uint32_t bits, uint32_t amounts) {
    const vu is_set = (vu)((vb)(flags & bits) == (vb)(bits + (vu){0}));
    return (vu)((vb)to + (vb)(is_set & amounts));
}

static ALWAYS_INLINE void vi_zip(vi a, vi b, vi out[2]) {
    const __m256i low = _mm256_unpacklo_epi32((__m256i)a, (__m256i)b);
    const __m256i high = _mm256_unpackhi_epi32((__m256i)a, (__m256i)b);
    out[0] = (vi)_mm256_permute2x128_si256(low, high, 0x20);
    out[1] = (vi)_mm256_permute2x128_si256(low, high, 0x31);
}

static ALWAYS_INLINE vi vi_pin(vi sum) {
    __asm__("" : "+x"(sum));
    return sum;
}

static ALWAYS_INLINE vi vi_in_register(vi v) {
    return vi_pin(v);
}

/* AVX-VNNI has dot products of its own. */
#ifndef HAS_WIDE_DOTS
/* A step adds at most 2 * (2^bits - 1) * 127 to an int16. At 8 bits the partial sum is int32. */
static ALWAYS_INLINE size_t dot_max_steps(size_t bits) {
    return bits == 8 ? RUN_STEPS : 128 >> bits;
}

static ALWAYS_INLINE bool dot_is_wide(size_t bits) {
    return bits == 8;
}

static ALWAYS_INLINE bool dot_centres(size_t bits) {
    return bits == 8;
}

static ALWAYS_INLINE vi dot_pairs(vi total, vi a, vi b) {
    return total + (vi)_mm256_madd_epi16((__m256i)a, (__m256i)b);
}

static ALWAYS_INLINE vi dot_step(size_t bits, vi partial, vi weights, vi inputs) {
    if (bits < 8) {
        partial = (vi)_mm256_add_epi16((__m256i)partial,
                                       _mm256_maddubs_epi16((__m256i)weights, (__m256i)inputs));
    } else {
        /* Whole bytes would saturate. Magnitudes do not, with the sign moved to the input. */
        const __m256i centred = (__m256i)((vu)weights ^ 0x80808080u);
        const __m256i pairs = _mm256_maddubs_epi16(_mm256_abs_epi8(centred),
                                                   _mm256_sign_epi8((__m256i)inputs, centred));
        partial = dot_pairs(partial, (vi)pairs, (vi)_mm256_set1_epi16(1));
    }
    return vi_pin(partial);
}

static ALWAYS_INLINE vi dot_add_scaled(size_t bits, vi total, vi partial, vi scale) {
    return bits == 8 ? total + partial * scale : dot_pairs(total, partial, scale);
}

static ALWAYS_INLINE vi dot_scale_form(size_t bits, vi scale) {
    return bits == 8 ? scale : (vi)(((vu)scale & 0xFFFF) | (vu)scale << 16);
}
#endif
