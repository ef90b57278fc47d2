/* unpack_repacked.h: unpacks the types whose codes a panel holds as steps. */
#pragma once
#include "exec/cpu/simd/quant_chunk.h"

/* `words` are the run's. */
static ALWAYS_INLINE vu load_repacked_step(panel_format f, const uint8_t *words, size_t step,
                                           size_t v) {
    if (f.bits == 8) {
        return load_words(words, step, v);
    }
    const vu low = load_words(words, step / 2, v) >> (step % 2 * 4) & 0x0F0F0F0F;
    if (f.bits == 4) {
        return low;
    }
    const vu high = load_words(words, panel_high_word(f, step), v);
    const int shift = panel_high_shift(f, step);
    return low |
           ((shift < 4 ? high << (4 - shift) : high >> (shift - 4)) & panel_high_mask(f) << 4);
}

static ALWAYS_INLINE vi signed_byte(vu word, size_t index) {
    return (vi)(word << (24 - 8 * index)) >> 24;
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
        for (size_t g = 0; g < n_groups; g += 2) {
            const vi pair[2] = {signed_byte(scales[g / 4], g % 4),
                                signed_byte(scales[g / 4], g % 4 + 1)};
            const vi sub_mins[2] = {signed_byte(offsets[g / 4], g % 4),
                                    signed_byte(offsets[g / 4], g % 4 + 1)};
            set_group_pair(f, g, v, pair, sub_mins, out);
        }
    }
}
