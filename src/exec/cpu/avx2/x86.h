/* x86.h: pieces on 256-bit registers that both x86 instruction sets use.
 * Include it after the intrinsics. */
#pragma once
#include "base/common.h"

static ALWAYS_INLINE float x86_reduce_max_ps(__m256 v) {
    __m128 m = _mm_max_ps(_mm256_castps256_ps128(v), _mm256_extractf128_ps(v, 1));
    m = _mm_max_ps(m, _mm_movehl_ps(m, m));
    return _mm_cvtss_f32(_mm_max_ps(m, _mm_movehdup_ps(m)));
}

static ALWAYS_INLINE int32_t x86_reduce_max_epi32(__m256i v) {
    __m128i m = _mm_max_epi32(_mm256_castsi256_si128(v), _mm256_extracti128_si256(v, 1));
    m = _mm_max_epi32(m, _mm_shuffle_epi32(m, 0x4E));
    return _mm_cvtsi128_si32(_mm_max_epi32(m, _mm_shuffle_epi32(m, 0xB1)));
}

/* Stores 16 int8 and returns their sum. */
static ALWAYS_INLINE int32_t x86_store_codes(int8_t *codes, __m128i bytes) {
    _mm_storeu_si128((__m128i *)codes, bytes);
    const __m128i sums = _mm_sad_epu8(_mm_xor_si128(bytes, _mm_set1_epi8(-128)), (__m128i){0});
    return _mm_cvtsi128_si32(_mm_add_epi32(sums, _mm_shuffle_epi32(sums, 0x4E))) - 16 * 128;
}
