/* panel_unpack.c: a panel as the file's rows again, for a device that takes over some experts. So
 * host memory need not hold the file's copy of them too. Each function undoes one of panel_pack.c.
 */
#include "exec/numerics/panel_quads.h"

static ALWAYS_INLINE void restore_words(const uint8_t *from, size_t stride_bytes, size_t n_words,
                                        uint8_t *to, size_t row_bytes) {
    UNROLL
    for (size_t next = 0; next < n_words; next += QUAD) {
        const size_t first = size_min(next, n_words - QUAD);
        transpose_quads(from + first * stride_bytes, stride_bytes, to + 4 * first, row_bytes);
    }
}

static ALWAYS_INLINE void restore_scales(const uint8_t *from, size_t scale_bytes, uint8_t *to,
                                         size_t row_bytes) {
    UNROLL
    for (size_t i = 0; i < QUAD; i++) {
        memcpy(to + i * row_bytes, from + i * scale_bytes, scale_bytes);
    }
}

static ALWAYS_INLINE quad load_word(const uint8_t *words, size_t index) {
    quad word;
    memcpy(&word, words + index * PANEL_WORD_BYTES, sizeof word);
    return word;
}

/* Adds a step of a panel's run to the file's words, which begin as zeros. */
static ALWAYS_INLINE void restore_step(weight_type type, const uint8_t *from, size_t run,
                                       size_t step, quad *words) {
    const panel_format f = panel_format_of(type);
    quad *codes = words + layout_of(type).codes / 4;
    quad *high = words + layout_of(type).high_bits / 4;
    if (type == WEIGHT_Q8_0) {
        codes[step] = load_word(from, step) ^ EACH_BYTE(0x80);
        return;
    }
    quad whole = {0};
    UNROLL
    for (size_t i = 0; i < MAX_STEP_PIECES; i++) {
        const step_piece piece = panel_step_piece(f.bits, step, i);
        whole |= PIECE_OF(load_word(from, piece.word), piece);
    }
    const quad low = field(whole, 0, 15);
    const quad rest = field(whole, 4, (1u << (f.bits - 4)) - 1);
    if (type == WEIGHT_Q6_K) {
        codes[16 * (run / 4) + 8 * (run % 2) + step] |= low << run % 4 / 2 * 4;
        high[8 * (run / 4) + step] |= rest << run % 4 * 2;
    } else if (f.block_values == LARGE_BLOCK_VALUES) {
        codes[8 * (run / 2) + step] |= low << run % 2 * 4;
        high[step] |= rest << run;
    } else {
        const quad pairs = rest | rest >> 7;
        codes[step % 4] |= low << step / 4 * 4;
        *high |= ((pairs | pairs >> 14) & 15) << 4 * step;
    }
}

static ALWAYS_INLINE void restore_repacked(weight_type type, const uint8_t *block, size_t output,
                                           uint8_t *to, size_t row_bytes) {
    const panel_format f = panel_format_of(type);
    const file_layout layout = layout_of(type);
    quad words[MAX_BLOCK_WORDS] = {0};
    for (size_t w = 0; w < f.n_scale_words; w++) {
        words[layout.sub_scales / 4 + w] =
            load_word(block + panel_scale_words_offset(f) + 4 * output, w);
    }
    UNROLL
    for (size_t run = 0; run < f.block_values / RUN_VALUES; run++) {
        UNROLL
        for (size_t step = 0; step < RUN_STEPS; step++) {
            restore_step(type, block + panel_run_offset(f, run) + 4 * output, run, step, words);
        }
    }
    restore_words((const uint8_t *)words, sizeof *words, panel_block_bytes(f) / PANEL_WORD_BYTES,
                  to + layout.codes % 4, row_bytes);
    restore_scales(block + 2 * output, 2, to + layout.scale, row_bytes);
    if (f.has_minimum) {
        restore_scales(block + PANEL_HALF_BYTES + 2 * output, 2, to + layout.minimum, row_bytes);
    }
}

static ALWAYS_INLINE void restore_verbatim(weight_type type, const uint8_t *block, size_t output,
                                           uint8_t *to, size_t row_bytes) {
    const verbatim_layout layout = panel_verbatim_layout(type);
    restore_scales(block + output * layout.scale_bytes, layout.scale_bytes, to + layout.scale_at,
                   row_bytes);
    restore_words(block + layout.scale_bytes * PANEL_WIDTH + 4 * output, PANEL_WORD_BYTES,
                  panel_format_of(type).verbatim_bytes / 4, to + layout.words_at, row_bytes);
    exchange_block_bits(type, to + layout.words_at, row_bytes);
}

static ALWAYS_INLINE void unpack_blocks(weight_type type, const uint8_t *block, size_t n_inputs,
                                        size_t n_rows, uint8_t *rows) {
    const panel_format f = panel_format_of(type);
    const size_t cell_bytes = panel_block_bytes(f) / PANEL_WIDTH;
    const size_t row_bytes = n_inputs / f.block_values * cell_bytes;
    uint8_t last[QUAD][4 * (MAX_BLOCK_WORDS + 1)]; /* for fewer rows than a quad */
    ASSERT(cell_bytes <= sizeof *last);
    for (size_t at = 0; at < row_bytes; at += cell_bytes, block += panel_block_bytes(f)) {
        for (size_t output = 0; output < n_rows; output += QUAD) {
            const bool is_whole = output + QUAD <= n_rows;
            uint8_t *to = is_whole ? rows + output * row_bytes + at : (uint8_t *)last;
            const size_t stride_bytes = is_whole ? row_bytes : sizeof *last;
            if (f.verbatim_bytes > 0) {
                restore_verbatim(type, block, output, to, stride_bytes);
            } else {
                restore_repacked(type, block, output, to, stride_bytes);
            }
            for (size_t row = output; !is_whole && row < n_rows; row++) {
                memcpy(rows + row * row_bytes + at, last[row - output], cell_bytes);
            }
        }
    }
}

static ALWAYS_INLINE void unpack_floats(size_t value_bytes, const uint8_t *panel, size_t n_inputs,
                                        size_t n_rows, uint8_t *rows) {
    enum { N_TOGETHER = 64 }; /* inputs, whose part of the panel stays in the first-level cache */
    for (size_t first = 0; first < n_inputs; first += N_TOGETHER) {
        const size_t end = size_min(first + N_TOGETHER, n_inputs);
        for (size_t row = 0; row < n_rows; row++) {
            for (size_t input = first; input < end; input++) {
                memcpy(rows + (row * n_inputs + input) * value_bytes,
                       panel + (input * PANEL_WIDTH + row) * value_bytes, value_bytes);
            }
        }
    }
}

void panel_unpack(weight_type type, const uint8_t *panel, size_t n_inputs, size_t n_rows,
                  uint8_t *rows) {
    switch (type) {
#define UNPACK_CASE(name, ...)                                                                     \
    case WEIGHT_##name:                                                                            \
        unpack_blocks(WEIGHT_##name, panel, n_inputs, n_rows, rows);                               \
        break;
        PANEL_QUANT_TYPES(UNPACK_CASE)
    case WEIGHT_F32:
        unpack_floats(4, panel, n_inputs, n_rows, rows);
        break;
    case WEIGHT_F8_E4M3:
        unpack_floats(1, panel, n_inputs, n_rows, rows);
        break;
    default:
        ASSERT(type == WEIGHT_F16 || type == WEIGHT_BF16);
        unpack_floats(2, panel, n_inputs, n_rows, rows);
    }
}
