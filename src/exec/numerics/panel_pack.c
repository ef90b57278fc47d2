/* panel_pack.c: rows in a file's encoding, repacked as a panel. It moves four bytes of four outputs
 * at a time, since every weight of a model passes through here at start-up, and a mapped one at
 * every use by several rows. */
#include "exec/numerics/panel_quads.h"

typedef quad word_vector;
#include "exec/numerics/file_steps.h"

/* Words [0, n_words) of four rows, each to a quad. The quads lie `stride_bytes` apart. */
static ALWAYS_INLINE void transpose_words(const uint8_t *from, size_t row_bytes, size_t n_words,
                                          uint8_t *to, size_t stride_bytes) {
    UNROLL
    for (size_t next = 0; next < n_words; next += QUAD) {
        const size_t first = size_min(next, n_words - QUAD); /* the last four may overlap */
        transpose_quads(from + 4 * first, row_bytes, to + first * stride_bytes, stride_bytes);
    }
}

static ALWAYS_INLINE void copy_scales(const uint8_t *from, size_t row_bytes, size_t scale_bytes,
                                      uint8_t *to) {
    UNROLL
    for (size_t i = 0; i < QUAD; i++) {
        memcpy(to + i * scale_bytes, from + i * row_bytes, scale_bytes);
    }
}

static ALWAYS_INLINE void repack_run(weight_type type, const quad *from, size_t run, uint8_t *to) {
    const panel_format f = panel_format_of(type);
    quad words[RUN_STEPS] = {0};
    UNROLL
    for (size_t step = 0; step < RUN_STEPS; step++) {
        const quad codes =
            read_file_step(type, (file_words){(const uint8_t *)from, sizeof *from}, run, step);
        UNROLL
        for (size_t i = 0; i < MAX_STEP_PIECES; i++) {
            const step_piece p = panel_step_piece(f.bits, step, i);
            const uint32_t mask = EACH_BYTE(((1u << p.n_bits) - 1) << p.to);
            words[p.word] |= (p.n_bits == (int)f.bits ? codes : codes & mask) << (p.from - p.to);
        }
    }
    UNROLL
    for (size_t w = 0; w < f.bits; w++) {
        memcpy(to + w * PANEL_WORD_BYTES, &words[w], sizeof words[w]);
    }
}

/* One block of the four outputs from `output` on. */
static ALWAYS_INLINE void repack_quad(weight_type type, const uint8_t *from, size_t row_bytes,
                                      uint8_t *block, size_t output) {
    const panel_format f = panel_format_of(type);
    const file_layout layout = layout_of(type);
    copy_scales(from + layout.scale, row_bytes, 2, block + 2 * output);
    if (f.has_minimum) {
        copy_scales(from + layout.minimum, row_bytes, 2, block + PANEL_HALF_BYTES + 2 * output);
    }
    quad words[MAX_BLOCK_WORDS];
    transpose_words(from + layout.codes % 4, row_bytes, panel_block_bytes(f) / PANEL_WORD_BYTES,
                    (uint8_t *)words, sizeof *words);
    for (size_t w = 0; w < f.n_scale_words; w++) {
        memcpy(block + panel_scale_words_offset(f) + w * PANEL_WORD_BYTES + 4 * output,
               &words[layout.sub_scales / 4 + w], sizeof *words);
    }
    UNROLL
    for (size_t run = 0; run < f.block_values / RUN_VALUES; run++) {
        repack_run(type, words, run, block + panel_run_offset(f, run) + 4 * output);
    }
}

static ALWAYS_INLINE void copy_quad(weight_type type, const uint8_t *from, size_t row_bytes,
                                    uint8_t *block, size_t output) {
    const verbatim_layout layout = panel_verbatim_layout(type);
    copy_scales(from + layout.scale_at, row_bytes, layout.scale_bytes,
                block + output * layout.scale_bytes);
    transpose_words(from + layout.words_at, row_bytes, panel_format_of(type).verbatim_bytes / 4,
                    block + layout.scale_bytes * PANEL_WIDTH + 4 * output, PANEL_WORD_BYTES);
    exchange_block_bits(type, block + layout.scale_bytes * PANEL_WIDTH + 4 * output,
                        PANEL_WORD_BYTES);
}

static ALWAYS_INLINE void pack_blocks(weight_type type, const uint8_t *rows, size_t n_inputs,
                                      uint8_t *block) {
    const panel_format f = panel_format_of(type);
    const size_t cell_bytes = panel_block_bytes(f) / PANEL_WIDTH;
    const size_t row_bytes = n_inputs / f.block_values * cell_bytes;
    for (size_t at = 0; at < row_bytes; at += cell_bytes, block += panel_block_bytes(f)) {
        for (size_t output = 0; output < PANEL_WIDTH; output += QUAD) {
            if (f.verbatim_bytes > 0) {
                copy_quad(type, rows + output * row_bytes + at, row_bytes, block, output);
            } else {
                repack_quad(type, rows + output * row_bytes + at, row_bytes, block, output);
            }
        }
    }
}

static ALWAYS_INLINE void transpose(size_t value_bytes, const uint8_t *rows, size_t n_inputs,
                                    uint8_t *panel) {
    /* A few rows at a time: all of them would fall into the same few cache sets. */
    enum { N_TOGETHER = 8 };
    for (size_t first = 0; first < PANEL_WIDTH; first += N_TOGETHER) {
        for (size_t input = 0; input < n_inputs; input++) {
            UNROLL
            for (size_t i = 0; i < N_TOGETHER; i++) {
                memcpy(panel + (input * PANEL_WIDTH + first + i) * value_bytes,
                       rows + ((first + i) * n_inputs + input) * value_bytes, value_bytes);
            }
        }
    }
}

void panel_pack(weight_type type, const uint8_t *rows, size_t n_inputs, uint8_t *panel) {
    switch (type) {
#define PACK_CASE(name, ...)                                                                       \
    case WEIGHT_##name:                                                                            \
        pack_blocks(WEIGHT_##name, rows, n_inputs, panel);                                         \
        break;
        PANEL_QUANT_TYPES(PACK_CASE)
    case WEIGHT_F32:
        transpose(4, rows, n_inputs, panel);
        break;
    case WEIGHT_F8_E4M3:
        transpose(1, rows, n_inputs, panel);
        break;
    default:
        ASSERT(type == WEIGHT_F16 || type == WEIGHT_BF16);
        transpose(2, rows, n_inputs, panel);
    }
}
