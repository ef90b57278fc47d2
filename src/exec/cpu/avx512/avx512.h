/* avx512.h: the primitives of AVX-512 with VNNI: 32 registers of 16 lanes.
 * Include it after the intrinsics, which a test replaces with emulated ones. */
#pragma once

enum {
    LANES = 16,
    QUANT_ROWS = 8,
    QUANT_VECTORS = 2,
    LONE_ROW_VECTORS = 2,
    FLOAT_ROWS = 8,
    ATTEND_QUERIES = 8,
    FLOAT_SUM_VECTORS = 24,
    PREFETCH_BYTES = 8192,
    PREFETCH_STRANDS = 1,
    PREFETCH_LOCALITY = 3,
    MAX_PERMUTED_ENTRIES = 1024,
};
#define HAS_LOOK_UP

#include "exec/cpu/avx2/x86.h"
#include "exec/cpu/simd/wide_dots.h"

static ALWAYS_INLINE vf vf_fma(vf a, vf b, vf c) {
    return _mm512_fmadd_ps(a, b, c);
}

static ALWAYS_INLINE vf vf_max(vf a, vf b) {
    return _mm512_max_ps(a, b);
}

static ALWAYS_INLINE vf vf_min(vf a, vf b) {
    return _mm512_min_ps(a, b);
}

static ALWAYS_INLINE vf vf_sqrt(vf v) {
    return _mm512_sqrt_ps(v);
}

static ALWAYS_INLINE vi vi_multiply_high(vi a, vi b) {
    return (vi)_mm512_mulhrs_epi16((__m512i)a, (__m512i)b);
}

static ALWAYS_INLINE vi vi_max(vi a, vi b) {
    return (vi)_mm512_max_epi32((__m512i)a, (__m512i)b);
}

static ALWAYS_INLINE __m256i lower_half(vi v) {
    return _mm512_castsi512_si256((__m512i)v);
}

static ALWAYS_INLINE __m256i upper_half(vi v) {
    return _mm512_extracti64x4_epi64((__m512i)v, 1);
}

static ALWAYS_INLINE float vf_reduce_max(vf v) {
    return x86_reduce_max_ps(_mm256_max_ps((__m256)lower_half((vi)v), (__m256)upper_half((vi)v)));
}

static ALWAYS_INLINE int32_t vi_reduce_max(vi v) {
    return x86_reduce_max_epi32(_mm256_max_epi32(lower_half(v), upper_half(v)));
}

static ALWAYS_INLINE vf vf_swap_pairs(vf v) {
    return (vf)_mm512_ror_epi64((__m512i)v, 32);
}

static ALWAYS_INLINE vf vf_add_neighbours(vf a, vf b) {
    const vi evens = {0, 2, 4, 6, 8, 10, 12, 14, 16, 18, 20, 22, 24, 26, 28, 30};
    return (vf)_mm512_permutex2var_ps(a, (__m512i)evens, b) +
           (vf)_mm512_permutex2var_ps(a, (__m512i)(evens + 1), b);
}

static ALWAYS_INLINE vf vf_load_f16(const void *halves) {
    return _mm512_cvtph_ps(_mm256_loadu_si256(halves));
}

static ALWAYS_INLINE vf vf_load_bf16(const void *halves) {
    return (vf)((vu)_mm512_cvtepu16_epi32(_mm256_loadu_si256(halves)) << 16);
}

static ALWAYS_INLINE void vf_store_f16(void *halves, vf v) {
    _mm256_storeu_si256(halves, _mm512_cvtps_ph(v, _MM_FROUND_TO_NEAREST_INT));
}

static ALWAYS_INLINE void store_run(const vi lanes[RUN_VALUES / LANES], int8_t *codes,
                                    int32_t sums[2]) {
    sums[0] = x86_store_codes(codes, _mm512_cvtepi32_epi8((__m512i)lanes[0]));
    sums[1] = x86_store_codes(codes + 16, _mm512_cvtepi32_epi8((__m512i)lanes[1]));
}

static ALWAYS_INLINE vu vu_load_bytes(const void *bytes) {
    return (vu)_mm512_cvtepu16_epi32(_mm256_cvtepu8_epi16(_mm_loadu_si128(bytes)));
}

static ALWAYS_INLINE vu vu_load_table(const void *bytes) {
    return (vu)_mm512_broadcast_i32x4(_mm_loadu_si128(bytes));
}

static ALWAYS_INLINE vu vu_shuffle_bytes(vu table, vu indices) {
    return (vu)_mm512_shuffle_epi8((__m512i)table, (__m512i)indices);
}

static ALWAYS_INLINE vu vu_add_where_set(vu to, vu flags, uint32_t bits, uint32_t amounts) {
    const uint64_t is_set = _mm512_test_epi8_mask((__m512i)flags, (__m512i)(bits + (vu){0}));
    return (vu)_mm512_mask_add_epi8((__m512i)to, is_set, (__m512i)to, (__m512i)(amounts + (vu){0}));
}

static ALWAYS_INLINE __m512i permute_64_entries(const uint16_t *entries, vu indices) {
    return _mm512_permutex2var_epi16(_mm512_loadu_si512(entries), (__m512i)indices,
                                     _mm512_loadu_si512(entries + 32));
}

static ALWAYS_INLINE __m512i choose_by_bit(vu indices, size_t bit, __m512i clear, __m512i set) {
    const __m512i bits = _mm512_set1_epi16((int16_t)bit);
    return _mm512_mask_blend_epi16(_mm512_test_epi16_mask((__m512i)indices, bits), clear, set);
}

/* Permutations and a tree of blends, for 256, 512 or 1024 entries. */
static ALWAYS_INLINE __m512i permute_entries(const uint16_t *entries, size_t n_entries,
                                             vu indices) {
    __m512i found[MAX_PERMUTED_ENTRIES / 128];
    UNROLL
    for (size_t i = 0; i < n_entries / 128; i++) {
        /* The rest do not fit in registers, and the compiler would copy them to the stack. */
        if (i == 5) {
            __asm__ volatile("" : "+r"(entries));
        }
        found[i] = choose_by_bit(indices, 64, permute_64_entries(entries + 128 * i, indices),
                                 permute_64_entries(entries + 128 * i + 64, indices));
    }
    UNROLL
    for (size_t level = 0; level < 3; level++) {
        UNROLL
        for (size_t i = 0; i < n_entries / 256 >> level; i++) {
            found[i] = choose_by_bit(indices, 128u << level, found[2 * i], found[2 * i + 1]);
        }
    }
    return found[0];
}

static ALWAYS_INLINE void look_up_singly(const uint16_t *restrict entries, uint16_t *restrict items,
                                         size_t n_items) {
    for (size_t first = 0; first < n_items; first += 32) {
        UNROLL
        for (size_t i = 0; i < 32; i += 2) {
            uint16_t *two = items + first + i;
            uint32_t pair = entries[two[0]] | (uint32_t)entries[two[1]] << 16;
            __asm__("" : "+r"(pair)); /* keeps the compiler from vectorising this */
            memcpy(two, &pair, sizeof pair);
        }
    }
}

static ALWAYS_INLINE void look_up(const uint16_t *restrict entries, size_t n_entries,
                                  uint16_t *restrict items, size_t n_items) {
    if (n_entries > MAX_PERMUTED_ENTRIES) {
        look_up_singly(entries, items, n_items);
        return;
    }
    for (size_t i = 0; i < n_items; i += 2 * LANES) {
        _mm512_storeu_si512(items + i, permute_entries(entries, n_entries, (vu)vi_load(items + i)));
    }
}

static ALWAYS_INLINE bool dot_centres(size_t bits) {
    (void)bits;
    return false;
}

static ALWAYS_INLINE vi dot_step(size_t bits, vi partial, vi weights, vi inputs) {
    (void)bits;
    return (vi)_mm512_dpbusd_epi32((__m512i)partial, (__m512i)weights, (__m512i)inputs);
}

static ALWAYS_INLINE void vi_zip(vi a, vi b, vi out[2]) {
    const vi first = {0, 16, 1, 17, 2, 18, 3, 19, 4, 20, 5, 21, 6, 22, 7, 23};
    out[0] = (vi)_mm512_permutex2var_epi32((__m512i)a, (__m512i)first, (__m512i)b);
    out[1] = (vi)_mm512_permutex2var_epi32((__m512i)a, (__m512i)(first + 8), (__m512i)b);
}

static ALWAYS_INLINE vi dot_pairs(vi total, vi a, vi b) {
    return (vi)_mm512_dpwssd_epi32((__m512i)total, (__m512i)a, (__m512i)b);
}

static ALWAYS_INLINE vi vi_pin(vi sum) {
    return sum;
}

static ALWAYS_INLINE vi vi_in_register(vi v) {
#if defined(__AVX512F__)
    __asm__("" : "+v"(v));
#endif
    return v;
}
