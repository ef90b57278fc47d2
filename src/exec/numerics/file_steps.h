/* file_steps.h: the steps of a block whose words are still as the file has them. Define
 * `word_vector` first: one word of each of several outputs. */
#pragma once
#include "exec/numerics/panel_quads.h"

/* The words lie `stride_bytes` apart, and start at the block's first whole one. */
typedef struct {
    const uint8_t *words;
    size_t stride_bytes;
} file_words;

/* Word `index` of the part that is at `offset_bytes` in the file's block. */
static ALWAYS_INLINE word_vector file_word(file_words from, size_t offset_bytes, size_t index) {
    word_vector word;
    memcpy(&word, from.words + (offset_bytes / 4 + index) * from.stride_bytes, sizeof word);
    return word;
}

static ALWAYS_INLINE word_vector read_file_step(weight_type type, file_words from, size_t run,
                                                size_t step) {
    const panel_format f = panel_format_of(type);
    const file_layout at = layout_of(type);
    if (type == WEIGHT_Q8_0) {
        return file_word(from, at.codes, step) ^ EACH_BYTE(0x80);
    }
    if (type == WEIGHT_Q6_K) {
        const word_vector low = file_word(from, at.codes, run / 4 * 16 + run % 2 * 8 + step);
        const word_vector high = file_word(from, at.high_bits, run / 4 * 8 + step);
        return (low >> run % 4 / 2 * 4 & EACH_BYTE(15)) |
               (high >> run % 4 * 2 << 4 & EACH_BYTE(0x30));
    }
    if (f.block_values == LARGE_BLOCK_VALUES) {
        const word_vector low =
            file_word(from, at.codes, run / 2 * 8 + step) >> run % 2 * 4 & EACH_BYTE(15);
        return f.bits == 4
                   ? low
                   : low | (file_word(from, at.high_bits, step) >> run << 4 & EACH_BYTE(16));
    }
    const word_vector low = file_word(from, at.codes, step % 4) >> step / 4 * 4 & EACH_BYTE(15);
    if (f.bits == 4) {
        return low;
    }
    /* Each of four bits goes to a byte of its own. */
    const word_vector bits = file_word(from, at.high_bits, 0) >> 4 * step & 15;
    const word_vector spread = bits | bits << 14;
    return low | ((spread | spread << 7) & EACH_BYTE(1)) << 4;
}
