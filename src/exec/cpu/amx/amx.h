/* amx.h: products on tile registers, 16 rows at a time. Include it after the TILE_ macros, which a
 * test replaces with a model of the instructions.
 *
 * An unpacked chunk is laid out as a tile of weights must be, a step to a line, and so are inputs.
 * Tiles 0 to 3 hold sums, 4 and 5 inputs, and 6 and 7 weights. */
#pragma once
#define HAS_BATCH_STATE
enum { BATCH_ROWS = 16, TILE_COUNT = 8, TILE_LINE_BYTES = 64 };

#include "exec/cpu/avx512/avx512.h"

#include "exec/cpu/simd/batch_product.h"

typedef vi tile_dots[BATCH_ROWS][PANEL_VECTORS];

typedef struct {
    _Alignas(64) uint8_t palette;
    uint8_t first_line, reserved[14];
    uint16_t line_bytes[2 * TILE_COUNT];
    uint8_t n_lines[2 * TILE_COUNT];
} tile_config;

/* One multiplication takes as many steps as share a float scale, or as fill a tile. */
static ALWAYS_INLINE size_t tile_steps(panel_format class) {
    return (panel_has_small_blocks(class) ? class.group_values : TILE_LINE_BYTES) / 4;
}

#define TILE_CONFIG(n_steps)                                                                       \
    {                                                                                              \
        .palette = 1, .line_bytes = {64, 64, 64, 64, 4 * (n_steps), 4 * (n_steps), 64, 64},        \
        .n_lines = {16, 16, 16, 16, 16, 16, (n_steps), (n_steps)},                                 \
    }

static ALWAYS_INLINE void begin_batch(panel_format class) {
    static const tile_config configs[] = {TILE_CONFIG(4), TILE_CONFIG(8), TILE_CONFIG(16)};
    TILE_CONFIGURE(&configs[tile_steps(class) / 8]);
}

/* Or the system would save the tiles at every switch of threads. */
static ALWAYS_INLINE void end_batch(void) {
    TILE_RELEASE();
}

/* Rows [first, BATCH_ROWS) of those from `row` on. The last tile overlaps the one before it. */
typedef struct {
    size_t row, first;
} tile_rows;

static ALWAYS_INLINE tile_rows tile_rows_from(const chunk_product *p, size_t next) {
    const size_t row = size_min(next, p->n_rows - BATCH_ROWS);
    return (tile_rows){row, next - row};
}

static ALWAYS_INLINE quant_tile row_of(panel_format class, const chunk_product *p, size_t row) {
    return (quant_tile){.f = class,
                        .n_rows = 1,
                        .n_vectors = PANEL_VECTORS,
                        .blocks = p->blocks,
                        .unpacked = p->unpacked,
                        .inputs = p->inputs + row,
                        .sums = p->sums + row * PANEL_WIDTH};
}

/* Small blocks */

/* Signed codes need no sums of the inputs. */
static ALWAYS_INLINE void centre_codes(panel_format class, size_t n_runs, unpacked_chunk *u) {
    for (size_t s = 0; s < n_runs * RUN_STEPS; s++) {
        UNROLL
        for (size_t v = 0; v < PANEL_VECTORS; v++) {
            u->codes[s][v] = (vi)((vb)u->codes[s][v] - (uint8_t) class.zero);
        }
    }
}

static ALWAYS_INLINE void dot_group(const chunk_product *p, size_t row, size_t step,
                                    tile_dots dots) {
    TILE_LOAD(4, p->inputs[row].codes + 4 * step, sizeof *p->inputs);
    TILE_LOAD(6, &p->unpacked->codes[step][0], PANEL_WORD_BYTES);
    TILE_LOAD(7, &p->unpacked->codes[step][1], PANEL_WORD_BYTES);
    TILE_ZERO(0);
    TILE_ZERO(1);
    TILE_DOT(tdpbssd, 0, 4, 6);
    TILE_DOT(tdpbssd, 1, 4, 7);
    TILE_STORE(0, &dots[0][0], sizeof dots[0]);
    TILE_STORE(1, &dots[0][1], sizeof dots[0]);
}

static ALWAYS_INLINE void add_small_rows(panel_format class, const chunk_product *p, tile_rows rows,
                                         lookahead *ahead) {
    const size_t run_groups = RUN_VALUES / class.group_values;
    tile_dots dots[MAX_GROUPS];
    for (size_t g = 0; g < p->n_runs * run_groups; g++) {
        dot_group(p, rows.row, g * tile_steps(class), dots[g]);
    }
    for (size_t r = rows.first; r < BATCH_ROWS; r++) {
        const quant_tile t = row_of(class, p, rows.row + r);
        lookahead_advance(ahead);
        for (size_t g = 0; g < p->n_runs * run_groups; g++) {
            tile_integers row_dots = {{dots[g][r][0], dots[g][r][1]}};
            finish_small_group(t, g / run_groups, g, row_dots);
        }
    }
}

/* Blocks of 256 */

/* A centred code times its sub-scale fits an int16. Its low byte replaces the code, and its high
 * byte goes to `high`. So a whole block needs two sums, and not one for each group. */
static ALWAYS_INLINE void fold_sub_scales(panel_format class, unpacked_chunk *u,
                                          vi high[CHUNK_STEPS][PANEL_VECTORS]) {
    const int16_t zero = (int16_t)u->zero;
    for (size_t s = 0; s < CHUNK_STEPS; s++) {
        UNROLL
        for (size_t v = 0; v < PANEL_VECTORS; v++) {
            const vu scale = (vu)u->sub_scales[4 * s / class.group_values][v];
            const vi16 scales = (vi16)((scale & 0xFFFF) | scale << 16);
            const vh codes = (vh)u->codes[s][v];
            const vh even = (vh)(((vi16)(codes & 255) - zero) * scales);
            const vh odd = (vh)(((vi16)(codes >> 8) - zero) * scales);
            u->codes[s][v] = (vi)((even & 255) | odd << 8);
            high[s][v] = (vi)(even >> 8 | (odd & 0xFF00));
        }
    }
}

static ALWAYS_INLINE void dot_block(const chunk_product *p, size_t row,
                                    vi high[CHUNK_STEPS][PANEL_VECTORS], tile_dots dots[2]) {
    TILE_ZERO(0);
    TILE_ZERO(1);
    TILE_ZERO(2);
    TILE_ZERO(3);
    for (size_t step = 0; step < CHUNK_STEPS; step += TILE_LINE_BYTES / 4) {
        TILE_LOAD(4, p->inputs[row].codes + 4 * step, sizeof *p->inputs);
        TILE_LOAD(6, &p->unpacked->codes[step][0], PANEL_WORD_BYTES);
        TILE_DOT(tdpbsud, 0, 4, 6);
        TILE_LOAD(7, &p->unpacked->codes[step][1], PANEL_WORD_BYTES);
        TILE_DOT(tdpbsud, 1, 4, 7);
        TILE_LOAD(6, &high[step][0], PANEL_WORD_BYTES);
        TILE_DOT(tdpbssd, 2, 4, 6);
        TILE_LOAD(7, &high[step][1], PANEL_WORD_BYTES);
        TILE_DOT(tdpbssd, 3, 4, 7);
    }
    TILE_STORE(0, &dots[0][0][0], sizeof dots[0][0]);
    TILE_STORE(1, &dots[0][0][1], sizeof dots[0][0]);
    TILE_STORE(2, &dots[1][0][0], sizeof dots[0][0]);
    TILE_STORE(3, &dots[1][0][1], sizeof dots[0][0]);
}

static ALWAYS_INLINE void add_large_rows(panel_format class, const chunk_product *p, tile_rows rows,
                                         vi high[CHUNK_STEPS][PANEL_VECTORS], lookahead *ahead) {
    tile_dots dots[2];
    dot_block(p, rows.row, high, dots);
    for (size_t r = rows.first; r < BATCH_ROWS; r++) {
        lookahead_advance(ahead);
        tile_integers row_dots = {
            {dots[0][r][0] + dots[1][r][0] * 256, dots[0][r][1] + dots[1][r][1] * 256}};
        finish_large_block(row_of(class, p, rows.row + r), true, row_dots);
    }
}

static ALWAYS_INLINE void add_batch(panel_format class, const chunk_product *p,
                                    unpacked_chunk *unpacked, lookahead *ahead) {
    vi high[CHUNK_STEPS][PANEL_VECTORS];
    if (panel_has_small_blocks(class)) {
        centre_codes(class, p->n_runs, unpacked);
    } else {
        fold_sub_scales(class, unpacked, high);
    }
    for (size_t next = 0; next < p->n_rows; next += BATCH_ROWS) {
        if (panel_has_small_blocks(class)) {
            add_small_rows(class, p, tile_rows_from(p, next), ahead);
        } else {
            add_large_rows(class, p, tile_rows_from(p, next), high, ahead);
        }
    }
}

static ALWAYS_INLINE size_t batch_advance_count(size_t n_rows) {
    return n_rows;
}
