/* entries.h: how AVX2 reads a codebook. A broadcast is only a load, and any vector unit can blend.
 */
#pragma once
#include "exec/cpu/avx2/avx2.h"

#include "exec/cpu/simd/unpack_codebook.h"

static ALWAYS_INLINE __m256i splat_entry(const int8_t *entry, size_t n_words) {
    int64_t both = 0;
    memcpy(&both, entry, 4 * n_words);
    return n_words == 1 ? (__m256i)vi_splat_word(entry) : _mm256_set1_epi64x(both);
}

/* The entries of two lanes, in turns. */
static ALWAYS_INLINE __m256i blend_two(const int8_t *const entries[2], size_t n_words) {
    const __m256i a = splat_entry(entries[0], n_words);
    const __m256i b = splat_entry(entries[1], n_words);
    return n_words == 1 ? _mm256_blend_epi32(a, b, 0xAA) : _mm256_blend_epi32(a, b, 0xCC);
}

static ALWAYS_INLINE vu vu_load_entries(const int8_t *const entries[LANES], size_t n_words,
                                        size_t index) {
    const __m256i a =
        _mm256_blend_epi32(blend_two(entries, n_words), blend_two(entries + 4, n_words), 0xF0);
    const __m256i b =
        _mm256_blend_epi32(blend_two(entries + 2, n_words), blend_two(entries + 6, n_words), 0xF0);
    if (n_words == 1) {
        return (vu)_mm256_blend_epi32(a, b, 0xCC);
    }
    return index == 0 ? (vu)_mm256_shuffle_ps((__m256)a, (__m256)b, 0x88)
                      : (vu)_mm256_shuffle_ps((__m256)a, (__m256)b, 0xDD);
}

static ALWAYS_INLINE vb vb_negate_where_set(vb values, vu flags, uint32_t bits) {
    return (vb)_mm256_sign_epi8((__m256i)values, (__m256i)((vb)(flags & bits) + 127));
}
