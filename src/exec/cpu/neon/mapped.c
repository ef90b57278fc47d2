/* mapped.c: the products with mapped weights, for NEON. */
#if defined(__aarch64__)
#include "exec/cpu/neon/entries.h"

#define KERNELS_MAPPED mapped_neon
#include "exec/cpu/simd/mapped_product.h"

static ALWAYS_INLINE void vu_load_columns(const lane_rows rows, size_t at, vu out[QUAD]) {
    vi in[QUAD];
    UNROLL
    for (size_t i = 0; i < QUAD; i++) {
        in[i] = vi_load(rows[i] + at);
    }
    transpose_quads((const uint8_t *)in, sizeof *in, (uint8_t *)out, sizeof *out);
}
#endif
