/* mapped.c: the products with mapped weights, for AVX2 and the sets that include it. */
#if defined(__x86_64__)
#include "exec/cpu/avx2/prepared_rows.h"

#include "exec/cpu/avx2/entries.h"

#define KERNELS_MAPPED mapped_avx2
#include "exec/cpu/simd/mapped_product.h"

static ALWAYS_INLINE void vu_load_columns(const lane_rows rows, size_t at, vu out[QUAD]) {
    __m256 in[QUAD];
    UNROLL
    for (size_t i = 0; i < QUAD; i++) {
        in[i] = (__m256)_mm256_loadu2_m128i((const void *)(rows[QUAD + i] + at),
                                            (const void *)(rows[i] + at));
    }
    const __m256 pairs[QUAD] = {
        _mm256_shuffle_ps(in[0], in[1], 0x44), _mm256_shuffle_ps(in[2], in[3], 0x44),
        _mm256_shuffle_ps(in[0], in[1], 0xEE), _mm256_shuffle_ps(in[2], in[3], 0xEE)};
    UNROLL
    for (size_t i = 0; i < QUAD; i += 2) {
        out[i] = (vu)_mm256_shuffle_ps(pairs[i], pairs[i + 1], 0x88);
        out[i + 1] = (vu)_mm256_shuffle_ps(pairs[i], pairs[i + 1], 0xDD);
    }
}
#endif
