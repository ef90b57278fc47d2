/* quant_product.h: a panel of quantised weights times any number of rows.
 *
 * The first tile of rows takes its codes *directly* from the panel, since unpacking them in
 * registers hides behind the multiplications. It leaves them in the first-level cache, and further
 * rows cost only their multiplications. A codebook leaves registers for a lone row only, so for
 * more rows its chunk is unpacked first. */
#pragma once
#include "exec/cpu/simd/quant_tile.h"

/* Once unpacked, types with a codebook differ only in their class, so each class has one copy of
 * the tile loops. The columns are the values of a group, and the bits of a code. */
#define TILE_CLASSES(X) X(32, 5) X(32, 7) X(16, 5) X(16, 7)
#define CLASS_FORMAT(group, width)                                                                 \
    (panel_format) {                                                                               \
        LARGE_BLOCK_VALUES, group, width, .zero = 1 << ((width)-1), .verbatim_bytes = 1            \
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

static ALWAYS_INLINE quant_tile direct_kind(weight_type type) {
    return (quant_tile){panel_format_of(type), type, .is_direct = true};
}

static ALWAYS_INLINE void skip_tile(chunk_product *p) {
    p->n_rows -= QUANT_ROWS;
    p->inputs += QUANT_ROWS;
    p->sums += QUANT_ROWS * PANEL_WIDTH;
}

/* Rows that do not fill a tile go directly too, which saves copies of the loops. */
static ALWAYS_INLINE void add_rows(weight_type type, chunk_product p, unpacked_chunk *unpacked,
                                   lookahead *ahead) {
    const panel_format f = panel_format_of(type);
    if (type != WEIGHT_Q8_0 && p.n_rows >= 2 * (size_t)QUANT_ROWS) {
        add_tile((quant_tile){f, type, .is_direct = true, .keeps_codes = true, .kept = unpacked},
                 &p, QUANT_ROWS, 0, ahead);
        for (skip_tile(&p); p.n_rows >= QUANT_ROWS; skip_tile(&p)) {
            add_tile((quant_tile){.f = f}, &p, QUANT_ROWS, 0, ahead);
        }
    }
    add_tiles(direct_kind(type), p, ahead);
}

static ALWAYS_INLINE void add_codebook_rows(weight_type type, chunk_product p,
                                            unpacked_chunk *unpacked, lookahead *ahead) {
    const panel_format f = panel_format_of(type);
    if (p.n_rows == 1) {
        add_tile(direct_kind(type), &p, 1, 0, ahead);
    } else {
        unpack_codes(type, p.blocks, p.n_runs, f.zero, unpacked, ahead);
        add_class_tiles(f, &p, ahead);
    }
}

static ALWAYS_INLINE size_t advance_count(weight_type type, size_t n_rows) {
    const bool is_direct = !has_codebook(type) || n_rows == 1;
    const quant_tile unpacked_kind = {.f = panel_format_of(type)};
    return header_advance_count(type) +
           (is_direct ? tile_advance_count(direct_kind(type), n_rows)
                      : CHUNK_RUNS + tile_advance_count(unpacked_kind, n_rows));
}

static ALWAYS_INLINE void quant_product(weight_type type, const uint8_t *panel,
                                        const panel_inputs *inputs, float *sums) {
    const panel_format f = panel_format_of(type);
    const size_t n_rows = inputs->n_rows;
    const size_t chunk_bytes = CHUNK_VALUES / f.block_values * panel_block_bytes(f);
    lookahead ahead = lookahead_over_panel(panel, chunk_bytes, advance_count(type, n_rows), n_rows);
    const input_chunk *chunks = inputs->chunks;
    unpacked_chunk unpacked;

    memset(sums, 0, n_rows * PANEL_WIDTH * sizeof *sums);
    for (size_t begin = 0; begin < inputs->n_values; begin += CHUNK_VALUES) {
        const size_t n_runs = size_min(CHUNK_VALUES, inputs->n_values - begin) / RUN_VALUES;
        const uint8_t *blocks = panel + begin / CHUNK_VALUES * chunk_bytes;
        lookahead_begin_chunk(&ahead, blocks, chunk_bytes);
        unpack_headers(type, blocks, n_runs, &unpacked, &ahead);
        const chunk_product p = {blocks, n_runs, &unpacked, chunks, n_rows, sums};
        if (has_codebook(type)) {
            add_codebook_rows(type, p, &unpacked, &ahead);
        } else {
            add_rows(type, p, &unpacked, &ahead);
        }
        chunks += n_rows;
    }
}
