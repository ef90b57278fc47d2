/* products.c: the matrix products for Arm's i8mm. One instruction multiplies two steps of two
 * outputs by those of two rows. */
#if defined(__aarch64__)
#define HAS_DOT_STEPS
#define PARENT_PRODUCTS products_neon
enum { BATCH_ROWS = 8 };

#include "exec/cpu/neon/entries.h"

#include "exec/cpu/simd/batch_product.h"

static ALWAYS_INLINE bool dot_centres(size_t bits) {
    (void)bits;
    return false;
}

static ALWAYS_INLINE vi dot_step(size_t bits, vi partial, vi weights, vi inputs) {
    (void)bits;
    return vusdotq_s32(partial, (uint8x16_t)weights, (int8x16_t)inputs);
}

/* Of two steps, the first then holds both for a vector's first two outputs, and the second for its
 * last two. */
static ALWAYS_INLINE void zip_steps(size_t n_runs, unpacked_chunk *unpacked) {
    for (size_t s = 0; s < n_runs * RUN_STEPS; s += 2) {
        UNROLL
        for (size_t v = 0; v < PANEL_VECTORS; v++) {
            vi zipped[2];
            vi_zip(unpacked->codes[s][v], unpacked->codes[s + 1][v], zipped);
            unpacked->codes[s][v] = zipped[0];
            unpacked->codes[s + 1][v] = zipped[1];
        }
    }
}

/* Row `r` and the next, or a lone row twice. A *square* has two outputs, each for both rows. */
static ALWAYS_INLINE void dot_two_rows(quant_tile t, size_t r, size_t first, size_t n_steps,
                                       tile_integers partials) {
    const size_t other = size_min(r + 1, t.n_rows - 1);
    vi squares[MAX_TILE_VECTORS][2] = {0};
    UNROLL
    for (size_t s = 0; s < n_steps; s += 2) {
        const int8x16_t inputs = vcombine_s8(vld1_s8(t.inputs[r].codes + 4 * (first + s)),
                                             vld1_s8(t.inputs[other].codes + 4 * (first + s)));
        UNROLL
        for (size_t i = 0; i < 2 * t.n_vectors; i++) {
            const vi weights = t.unpacked->codes[first + s + i % 2][t.v + i / 2];
            squares[i / 2][i % 2] =
                vusmmlaq_s32(squares[i / 2][i % 2], (uint8x16_t)weights, inputs);
        }
    }
    UNROLL
    for (size_t c = 0; c < t.n_vectors; c++) {
        partials[r][c] += vuzp1q_s32(squares[c][0], squares[c][1]);
        if (other > r) {
            partials[other][c] += vuzp2q_s32(squares[c][0], squares[c][1]);
        }
    }
}

static ALWAYS_INLINE void dot_steps(quant_tile t, size_t run, size_t first, size_t n_steps,
                                    tile_integers partials) {
    UNROLL
    for (size_t r = 0; r < t.n_rows; r += 2) {
        dot_two_rows(t, r, run * RUN_STEPS + first, n_steps, partials);
    }
}

static ALWAYS_INLINE void add_batch(panel_format class, const chunk_product *p,
                                    unpacked_chunk *unpacked, lookahead *ahead) {
    zip_steps(p->n_runs, unpacked);
    add_tiles((quant_tile){.f = class}, *p, ahead);
}

static ALWAYS_INLINE size_t batch_advance_count(size_t n_rows) {
    return tile_advance_count((quant_tile){.f.bits = 8}, n_rows);
}

#define KERNELS_PRODUCTS products_i8mm
#include "exec/numerics/product_table.h"
#endif
