/* unpack_repacked.h: unpacks the types whose codes a panel holds as steps. */
#pragma once
#include "exec/cpu/simd/quant_chunk.h"

/* `words` are the run's. */
static ALWAYS_INLINE vu load_repacked_step(panel_format f, const uint8_t *words, size_t step,
                                           size_t v) {
    vu codes = {0};
    UNROLL
    for (size_t i = 0; i < MAX_STEP_PIECES; i++) {
        const step_piece piece = panel_step_piece(f.bits, step, i);
        codes |= PIECE_OF(load_words(words, piece.word, v), piece);
    }
    return codes;
}

/* Two bytes of each word, as a pair of int16. */
static ALWAYS_INLINE vi pair_of_bytes(vu word, uint32_t first, uint32_t second, bool is_signed) {
    const uint32_t pair = first | second << 16;
    return is_signed ? (vi)((vi16)pick_bytes(word, pair << 8 | 0x00800080) >> 8)
                     : (vi)pick_bytes(word, pair | 0x80008000);
}

/* As dot_scale_form gives it. */
static ALWAYS_INLINE vi scale_of_byte(panel_format f, vu word, uint32_t index) {
    if (!dot_is_wide(f.bits)) {
        return pair_of_bytes(word, index, index, !f.has_minimum);
    }
    return f.has_minimum ? (vi)pick_bytes(word, index | 0x80808000)
                         : (vi)(word << (24 - 8 * index)) >> 24;
}

static ALWAYS_INLINE void unpack_sub_scales(panel_format f, const uint8_t *words,
                                            unpacked_chunk *out) {
    const size_t n_groups = f.block_values / f.group_values;
    for (size_t v = 0; v < PANEL_VECTORS; v++) {
        /* A byte for each group. */
        vu scales[MAX_GROUPS / 4];
        vu offsets[MAX_GROUPS / 4];
        UNROLL
        for (size_t w = 0; w < f.n_scale_words; w++) {
            scales[w] = offsets[w] = load_words(words, w, v);
        }
        if (f.has_minimum) {
            offsets[0] = scales[1] & 0x3F3F3F3F;
            offsets[1] = (scales[2] >> 4 & 0x0F0F0F0F) | (scales[1] >> 2 & 0x30303030);
            scales[1] = (scales[2] & 0x0F0F0F0F) | (scales[0] >> 2 & 0x30303030);
            scales[0] &= 0x3F3F3F3F;
        }
        UNROLL
        for (uint32_t g = 0; g < n_groups; g++) {
            out->sub_scales[g][v] = scale_of_byte(f, scales[g / 4], g % 4);
            if (g % 2 == 0 && needs_offsets(f)) {
                const vi16 pair =
                    (vi16)pair_of_bytes(offsets[g / 4], g % 4, g % 4 + 1, !f.has_minimum);
                out->offset_pairs[g / 2][v] = (vi)(f.has_minimum ? pair : pair * (int16_t)-f.zero);
            }
        }
    }
}
