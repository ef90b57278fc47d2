/* products.c: the matrix products for AVX-VNNI. */
#if defined(__x86_64__)
#define PARENT_PRODUCTS products_avx2
enum { BATCH_ROWS = 4 };

#include "exec/cpu/avx_vnni/avx_vnni.h"

#include "exec/cpu/avx2/entries.h"
#include "exec/cpu/simd/batch_product.h"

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
