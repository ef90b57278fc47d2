/* quant_product.h: a panel of quantised weights times any number of rows.
 *
 * With a few rows, a tile takes its codes *directly* from the panel: unpacking them in registers
 * hides behind the multiplications. With more, or with a codebook, a chunk is unpacked once into
 * the first-level cache, and further rows cost only their multiplications. */
#pragma once
#include "exec/cpu/simd/quant_tile.h"

/* Once unpacked, types with a codebook differ only in their class, so each class has one copy of
 * the tile loops. The columns are the values of a group, and the bits of a code. */
#define TILE_CLASSES(X) X(32, 5) X(32, 7) X(16, 5) X(16, 7)
#define CLASS_FORMAT(group, width)                                                                 \
    (panel_format) {                                                                               \
        LARGE_BLOCK_VALUES, group, width, .verbatim_bytes = 1                                      \
    }
#define DEFINE_CLASS(group, width)                                                                 \
    static __attribute__((noinline)) void add_class_##group##_##width(const chunk_product *p,      \
                                                                      lookahead *ahead) {          \
        lookahead in_registers = *ahead;                                                           \
        add_tiles((quant_tile){.f = CLASS_FORMAT(group, width)}, *p, &in_registers);               \
        *ahead = in_registers;                                                                     \
    }
TILE_CLASSES(DEFINE_CLASS)
#undef DEFINE_CLASS

/* Code widths that this instruction set treats alike are one class. */
static ALWAYS_INLINE void add_class_tiles(panel_format f, const chunk_product *p,
                                          lookahead *ahead) {
    lookahead shared = *ahead; /* so that `ahead` need not live in memory */
#define TRY_CLASS(group, width)                                                                    \
    if (f.group_values == (group) &&                                                               \
        partial_steps(f) == partial_steps(CLASS_FORMAT(group, width))) {                           \
        add_class_##group##_##width(p, &shared);                                                   \
        *ahead = shared;                                                                           \
        return;                                                                                    \
    }
    TILE_CLASSES(TRY_CLASS)
#undef TRY_CLASS
    ASSERT(false);
}

static ALWAYS_INLINE bool unpacks_codes(weight_type type, size_t n_rows) {
    return has_codebook(type) || (type != WEIGHT_Q8_0 && n_rows > DIRECT_ROWS);
}

/* Rows that do not fill a tile go directly in any case, which saves copies of the loops. */
static ALWAYS_INLINE void add_rows(weight_type type, chunk_product p, lookahead *ahead) {
    const panel_format f = panel_format_of(type);
    if (has_codebook(type)) {
        add_class_tiles(f, &p, ahead);
        return;
    }
    for (const bool is_unpacked = unpacks_codes(type, p.n_rows);
         is_unpacked && p.n_rows >= QUANT_ROWS; p.n_rows -= QUANT_ROWS) {
        add_tile((quant_tile){.f = f}, &p, QUANT_ROWS, 0, ahead);
        p.inputs += QUANT_ROWS;
        p.sums += QUANT_ROWS * PANEL_WIDTH;
    }
    add_tiles((quant_tile){f, type, .is_direct = true}, p, ahead);
}

static ALWAYS_INLINE void quant_product(weight_type type, const uint8_t *panel,
                                        const panel_inputs *inputs, float *sums) {
    const panel_format f = panel_format_of(type);
    const size_t n_rows = inputs->n_rows;
    const size_t chunk_bytes = CHUNK_VALUES / f.block_values * panel_block_bytes(f);
    const size_t n_passes = tile_pass_count(n_rows) + unpacks_codes(type, n_rows);
    lookahead ahead = lookahead_over_panel(panel, chunk_bytes, n_passes * CHUNK_RUNS, n_rows);
    const input_chunk *chunks = inputs->chunks;
    unpacked_chunk unpacked;

    memset(sums, 0, n_rows * PANEL_WIDTH * sizeof *sums);
    for (size_t begin = 0; begin < inputs->n_values; begin += CHUNK_VALUES) {
        const size_t n_runs = size_min(CHUNK_VALUES, inputs->n_values - begin) / RUN_VALUES;
        const uint8_t *blocks = panel + begin / CHUNK_VALUES * chunk_bytes;
        lookahead_begin_chunk(&ahead, blocks, chunk_bytes);
        unpack_scales(type, blocks, n_runs, &unpacked);
        if (unpacks_codes(type, n_rows)) {
            unpack_codes(type, blocks, n_runs, f.zero, &unpacked, &ahead);
        }
        add_rows(type, (chunk_product){blocks, n_runs, &unpacked, chunks, n_rows, sums}, &ahead);
        chunks += n_rows;
    }
}
