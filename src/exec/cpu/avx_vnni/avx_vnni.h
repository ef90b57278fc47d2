/* avx_vnni.h: the primitives of AVX-VNNI, which is AVX2 with dot products that add to an int32. */
#pragma once
#define HAS_WIDE_DOTS
#include "exec/cpu/avx2/avx2.h"

#include "exec/cpu/simd/wide_dots.h"

static ALWAYS_INLINE bool dot_centres(size_t bits) {
    (void)bits;
    return false;
}

static ALWAYS_INLINE vi dot_step(size_t bits, vi partial, vi weights, vi inputs) {
    (void)bits;
    return vi_pin((vi)_mm256_dpbusd_avx_epi32((__m256i)partial, (__m256i)weights, (__m256i)inputs));
}

static ALWAYS_INLINE vi dot_pairs(vi total, vi a, vi b) {
    return (vi)_mm256_dpwssd_avx_epi32((__m256i)total, (__m256i)a, (__m256i)b);
}
