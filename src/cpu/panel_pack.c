/* panel_pack.c: rows in a file's encoding, repacked as a panel. It moves four codes at a time,
 * since every weight of a model passes through here at start-up. */
#include "cpu/panel.h"

#include <string.h>

#include "cpu/unroll.h"

#define EACH_BYTE(byte) ((byte)*0x01010101u)

/* Byte offsets of the parts of a block in the file. */
typedef struct {
    size_t scale, minimum, sub_scales, high_bits, codes;
} file_layout;

static ALWAYS_INLINE file_layout layout_of(weight_type type) {
    switch (type) {
    case WEIGHT_Q4_1:
        return (file_layout){.minimum = 2, .codes = 4};
    case WEIGHT_Q5_0:
        return (file_layout){.high_bits = 2, .codes = 6};
    case WEIGHT_Q5_1:
        return (file_layout){.minimum = 2, .high_bits = 4, .codes = 8};
    case WEIGHT_Q4_K:
        return (file_layout){.minimum = 2, .sub_scales = 4, .codes = 16};
    case WEIGHT_Q5_K:
        return (file_layout){.minimum = 2, .sub_scales = 4, .high_bits = 16, .codes = 48};
    case WEIGHT_Q6_K:
        return (file_layout){.high_bits = 128, .sub_scales = 192, .scale = 208};
    default:
        return (file_layout){.codes = 2};
    }
}

static ALWAYS_INLINE uint32_t load_word(const uint8_t *bytes) {
    uint32_t word;
    memcpy(&word, bytes, sizeof word);
    return word;
}

static ALWAYS_INLINE uint32_t field(const uint8_t *bytes, size_t shift, uint32_t mask) {
    return load_word(bytes) >> shift & EACH_BYTE(mask);
}

static ALWAYS_INLINE uint32_t read_step(weight_type type, const uint8_t *block, size_t run,
                                        size_t step) {
    const panel_format f = panel_format_of(type);
    const uint8_t *codes = block + layout_of(type).codes;
    const uint8_t *high = block + layout_of(type).high_bits;
    if (type == WEIGHT_Q8_0) {
        return load_word(codes + 4 * step) ^ EACH_BYTE(0x80);
    }
    if (type == WEIGHT_Q6_K) {
        const size_t half = run / 4;
        return field(codes + 64 * half + 32 * (run % 2) + 4 * step, run % 4 / 2 * 4, 15) |
               field(high + 32 * half + 4 * step, run % 4 * 2, 3) << 4;
    }
    if (f.block_values == LARGE_BLOCK_VALUES) {
        const uint32_t low = field(codes + 32 * (run / 2) + 4 * step, run % 2 * 4, 15);
        return f.bits == 4 ? low : low | field(high + 4 * step, run, 1) << 4;
    }
    const uint32_t low = field(codes + 4 * (step % 4), step / 4 * 4, 15);
    if (f.bits == 4) {
        return low;
    }
    /* The product puts each of four bits in a byte of its own. */
    return low | ((load_word(high) >> 4 * step & 15) * 0x00204081u & EACH_BYTE(1)) << 4;
}

static ALWAYS_INLINE void pack_cell(weight_type type, const uint8_t *from, uint8_t *block,
                                    size_t output) {
    const panel_format f = panel_format_of(type);
    const file_layout layout = layout_of(type);
    memcpy(block + 2 * output, from + layout.scale, 2);
    if (f.has_minimum) {
        memcpy(block + PANEL_HALF_BYTES + 2 * output, from + layout.minimum, 2);
    }
    for (size_t w = 0; w < f.n_scale_words; w++) {
        memcpy(block + panel_scale_words_offset(f) + w * PANEL_WORD_BYTES + 4 * output,
               from + layout.sub_scales + 4 * w, 4);
    }
    for (size_t run = 0; run < f.block_values / RUN_VALUES; run++) {
        uint32_t words[RUN_STEPS] = {0};
        UNROLL
        for (size_t step = 0; step < RUN_STEPS; step++) {
            const uint32_t codes = read_step(type, from, run, step);
            if (f.bits == 8) {
                words[step] = codes;
            } else {
                words[step / 2] |= (codes & EACH_BYTE(15)) << step % 2 * 4;
                words[panel_high_word(f, step)] |= (codes >> 4 & panel_high_mask(f))
                                                   << panel_high_shift(f, step);
            }
        }
        UNROLL
        for (size_t w = 0; w < f.bits; w++) {
            memcpy(block + panel_run_offset(f, run) + w * PANEL_WORD_BYTES + 4 * output, &words[w],
                   4);
        }
    }
}

static ALWAYS_INLINE void pack_blocks(weight_type type, const uint8_t *rows, size_t n_inputs,
                                      uint8_t *panel) {
    const panel_format f = panel_format_of(type);
    const size_t n_blocks = n_inputs / f.block_values;
    const size_t cell_bytes = panel_block_bytes(f) / PANEL_WIDTH;
    for (size_t b = 0; b < n_blocks; b++) {
        for (size_t output = 0; output < PANEL_WIDTH; output++) {
            pack_cell(type, rows + (output * n_blocks + b) * cell_bytes,
                      panel + b * panel_block_bytes(f), output);
        }
    }
}

typedef uint32_t four_words __attribute__((vector_size(16)));

/* Four words of four outputs. */
static ALWAYS_INLINE void transpose_words(const uint8_t *from, size_t row_bytes, uint8_t *to) {
    four_words in[4];
    UNROLL
    for (size_t i = 0; i < 4; i++) {
        memcpy(&in[i], from + i * row_bytes, sizeof in[i]);
    }
    UNROLL
    for (size_t w = 0; w < 4; w += 2) {
        const four_words a = {in[0][w], in[1][w], in[0][w + 1], in[1][w + 1]};
        const four_words b = {in[2][w], in[3][w], in[2][w + 1], in[3][w + 1]};
        memcpy(to + w * PANEL_WORD_BYTES, &(four_words){a[0], a[1], b[0], b[1]}, sizeof a);
        memcpy(to + (w + 1) * PANEL_WORD_BYTES, &(four_words){a[2], a[3], b[2], b[3]}, sizeof a);
    }
}

static ALWAYS_INLINE void pack_verbatim(weight_type type, const uint8_t *rows, size_t n_inputs,
                                        uint8_t *block) {
    const panel_format f = panel_format_of(type);
    const verbatim_layout layout = panel_verbatim_layout(type);
    const size_t n_words = f.verbatim_bytes / 4;
    const size_t row_bytes = n_inputs / f.block_values * f.verbatim_bytes;
    for (size_t at = 0; at < row_bytes; at += f.verbatim_bytes, block += panel_block_bytes(f)) {
        uint8_t *words = block + layout.scale_bytes * PANEL_WIDTH;
        for (size_t output = 0; output < PANEL_WIDTH; output += 4) {
            const uint8_t *from = rows + output * row_bytes + at;
            UNROLL
            for (size_t i = 0; i < 4; i++) {
                memcpy(block + (output + i) * layout.scale_bytes,
                       from + i * row_bytes + layout.scale_at, layout.scale_bytes);
            }
            for (size_t next = 0; next < n_words; next += 4) {
                const size_t w = size_min(next, n_words - 4); /* the last four may overlap */
                transpose_words(from + layout.words_at + 4 * w, row_bytes,
                                words + w * PANEL_WORD_BYTES + 4 * output);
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
        PANEL_REPACKED_TYPES(PACK_CASE)
#define VERBATIM_CASE(name, ...)                                                                   \
    case WEIGHT_##name:                                                                            \
        pack_verbatim(WEIGHT_##name, rows, n_inputs, panel);                                       \
        break;
        PANEL_VERBATIM_TYPES(VERBATIM_CASE)
    case WEIGHT_F32:
        transpose(4, rows, n_inputs, panel);
        break;
    default:
        ASSERT(type == WEIGHT_F16 || type == WEIGHT_BF16);
        transpose(2, rows, n_inputs, panel);
    }
}
