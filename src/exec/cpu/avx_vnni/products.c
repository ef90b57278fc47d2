/* products.c: the matrix products for AVX-VNNI, which is AVX2 with dot products that give int32. */
#if defined(__x86_64__)
#define HAS_WIDE_DOTS
#define PARENT_PRODUCTS products_avx2
enum { BATCH_ROWS = 4 };

#include "exec/cpu/avx2/entries.h"

#include "exec/cpu/simd/batch_product.h"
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

static ALWAYS_INLINE void add_batch(panel_format class, const chunk_product *p,
                                    unpacked_chunk *unpacked, lookahead *ahead) {
    (void)unpacked;
    add_tiles((quant_tile){.f = class}, *p, ahead);
}

static ALWAYS_INLINE size_t batch_advance_count(size_t n_rows) {
    return tile_advance_count((quant_tile){.f.bits = 8}, n_rows);
}

#define KERNELS_PRODUCTS products_avx_vnni
#include "exec/numerics/product_table.h"
#endif
