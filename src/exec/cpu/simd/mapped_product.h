/* mapped_product.h: a few rows times weights that are as the file has them. A chunk's words are
 * transposed into the first-level cache, and a direct tile reads its codes from there. That gives a
 * verbatim type its very panel. Meanwhile the rows of the next panel arrive from memory. */
#pragma once
#include "exec/cpu/simd/quant_tile.h"

typedef const uint8_t *lane_rows[LANES];

/* out[i] is word i of those at `at` in each row, for four words. */
static ALWAYS_INLINE void vu_load_columns(const lane_rows rows, size_t at, vu out[QUAD]);

/* The last four words may overlap those before them. */
static ALWAYS_INLINE void copy_columns(const lane_rows rows, size_t at, size_t n_words,
                                       uint8_t *to) {
    UNROLL
    for (size_t next = 0; next < n_words; next += QUAD) {
        const size_t first = size_min(next, n_words - QUAD);
        vu words[QUAD];
        vu_load_columns(rows, at + 4 * first, words);
        UNROLL
        for (size_t i = 0; i < QUAD; i++) {
            memcpy(to + (first + i) * PANEL_WORD_BYTES, &words[i], sizeof *words);
        }
    }
}

static ALWAYS_INLINE void copy_column(const lane_rows rows, size_t at, size_t n_bytes,
                                      uint8_t *to) {
    UNROLL
    for (size_t lane = 0; lane < LANES; lane++) {
        memcpy(to + lane * n_bytes, rows[lane] + at, n_bytes);
        __asm__ volatile(""
                         :
                         :
                         : "memory"); /* or the compiler would join them, in more instructions */
    }
}

/* The LANES outputs from `output` on. Scales go where a panel has them, and the rest after them. */
static ALWAYS_INLINE void transpose_block(weight_type type, const lane_rows rows, size_t from,
                                          size_t output, uint8_t *block) {
    const panel_format f = panel_format_of(type);
    uint8_t *words = block + 4 * output;
    if (f.verbatim_bytes > 0) {
        const verbatim_layout at = panel_verbatim_layout(type);
        copy_column(rows, from + at.scale_at, at.scale_bytes, block + output * at.scale_bytes);
        copy_columns(rows, from + at.words_at, f.verbatim_bytes / 4,
                     words + at.scale_bytes * PANEL_WIDTH);
        return;
    }
    const file_layout at = layout_of(type);
    copy_column(rows, from + at.scale, 2, block + 2 * output);
    if (f.has_minimum) {
        copy_column(rows, from + at.minimum, 2, block + PANEL_HALF_BYTES + 2 * output);
    }
    if (f.n_scale_words > 0) { /* if there are three, the codes then replace the fourth */
        copy_columns(rows, from + at.sub_scales, QUAD, words + panel_scale_words_offset(f));
    }
    copy_columns(rows, from + file_codes_offset(type), f.block_values / RUN_VALUES * f.bits,
                 words + panel_run_offset(f, 0));
}

static ALWAYS_INLINE void transpose_chunk(weight_type type, const uint8_t *from, size_t row_bytes,
                                          size_t n_blocks, uint8_t *blocks, lookahead *ahead) {
    const size_t block_bytes = panel_block_bytes(panel_format_of(type));
    for (size_t output = 0; output < PANEL_WIDTH; output += LANES) {
        lane_rows rows;
        UNROLL
        for (size_t lane = 0; lane < LANES; lane++) {
            const uint8_t *row = from + (output + lane) * row_bytes;
            __asm__("" : "+r"(row)); /* keeps it from being derived again at each use */
            rows[lane] = row;
        }
        for (size_t b = 0; b < n_blocks; b++) {
            transpose_block(type, rows, b * (block_bytes / PANEL_WIDTH), output,
                            blocks + b * block_bytes);
        }
        lookahead_advance(ahead);
        lookahead_advance(ahead);
    }
}

static ALWAYS_INLINE void mapped_product(weight_type type, const uint8_t *rows,
                                         const uint8_t *next_rows, const panel_inputs *inputs,
                                         float *sums) {
    const panel_format f = panel_format_of(type);
    const quant_tile kind = {f, type, .is_direct = true, .is_filed = true};
    const size_t n_rows = inputs->n_rows;
    const size_t chunk_bytes = CHUNK_VALUES / f.block_values * panel_block_bytes(f);
    const size_t row_bytes = inputs->n_values / f.block_values * panel_block_bytes(f) / PANEL_WIDTH;
    const size_t n_advances = 2 * (size_t)PANEL_VECTORS + header_advance_count(type) +
                              n_rows * tile_advance_count(kind, 1);
    lookahead ahead = lookahead_over((uintptr_t)next_rows, chunk_bytes, n_advances);
    vu blocks[CHUNK_RUNS * (RUN_STEPS + 1)][PANEL_VECTORS]; /* no type takes more than Q8_0 */
    unpacked_chunk unpacked;
    chunk_product p = {(uint8_t *)blocks, 0, &unpacked, inputs->chunks, n_rows, sums};

    memset(sums, 0, n_rows * PANEL_WIDTH * sizeof *sums);
    for (size_t begin = 0; begin < inputs->n_values; begin += CHUNK_VALUES) {
        const size_t n_values = size_min(CHUNK_VALUES, inputs->n_values - begin);
        const size_t done_bytes = begin / CHUNK_VALUES * chunk_bytes;
        p.n_runs = n_values / RUN_VALUES;
        ahead.end =
            (uintptr_t)next_rows + size_min(done_bytes + chunk_bytes, PANEL_WIDTH * row_bytes);
        transpose_chunk(type, rows + done_bytes / PANEL_WIDTH, row_bytes, n_values / f.block_values,
                        (uint8_t *)blocks, &ahead);
        unpack_headers(type, p.blocks, p.n_runs, &unpacked, &ahead);
        for (size_t row = 0; row < n_rows; row++) {
            add_tile(kind, &p, 1, row, &ahead);
        }
        p.inputs += n_rows;
    }
}

#define DEFINE_MAPPED(name, ...)                                                                   \
    static void mapped_##name(const uint8_t *rows, const uint8_t *next_rows,                       \
                              const panel_inputs *inputs, float *sums) {                           \
        mapped_product(WEIGHT_##name, rows, next_rows, inputs, sums);                              \
    }
PANEL_QUANT_TYPES(DEFINE_MAPPED)

/* Not for the types whose bits a panel exchanges. */
#define MAPPED_ROW(name, ...)                                                                      \
    [WEIGHT_##name] =                                                                              \
        WEIGHT_##name == WEIGHT_Q1_0 || WEIGHT_##name == WEIGHT_Q2_0 ? NULL : mapped_##name,
const mapped_table KERNELS_MAPPED = {PANEL_QUANT_TYPES(MAPPED_ROW)};
