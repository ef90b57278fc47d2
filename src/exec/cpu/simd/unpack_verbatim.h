/* unpack_verbatim.h: unpacks the verbatim types of panel.h. Each function here is the vector twin
 * of a part of the readers in quant/integers.c, which describe the blocks. */
#pragma once
#include "exec/cpu/simd/unpack_codebook.h"

/* The low half of each lane. */
static ALWAYS_INLINE vf vf_from_halves(vu lanes) {
    typedef uint16_t halves __attribute__((vector_size(2 * LANES)));
    const halves narrow = __builtin_convertvector(lanes, halves);
    return vf_load_f16(&narrow);
}

static ALWAYS_INLINE vf load_scale(weight_type type, const uint8_t *block, lane_words w) {
    switch (type) {
    case WEIGHT_MXFP4: {
        const vu exponent = vu_load_bytes(block + w.v * LANES);
        return (vf)vi_max((vi)((exponent - 1) << 23), (vi)((exponent + 1) << 21));
    }
    case WEIGHT_Q2_K:
        return vf_from_halves(word_at(w, 20));
    case WEIGHT_IQ4_XS:
        return vf_from_halves(word_at(w, 0));
    case WEIGHT_IQ1_M: {
        const vu nibbles = (word_at(w, 12) >> 12 & 0x000F000F) | (word_at(w, 13) >> 4 & 0x0F000F00);
        return vf_from_halves(nibbles | nibbles >> 12) * 0.125f;
    }
    case WEIGHT_IQ1_S:
    case WEIGHT_IQ2_XXS:
    case WEIGHT_IQ2_XS:
    case WEIGHT_IQ2_S:
        return load_halves(block, w.v) * 0.125f;
    case WEIGHT_IQ3_XXS:
        return load_halves(block, w.v) * 0.25f;
    default:
        return load_halves(block, w.v);
    }
}

/* Half of one less than the sub-scale. */
static ALWAYS_INLINE vu load_codebook_sub_scale(weight_type type, lane_words w, size_t g) {
    switch (type) {
    case WEIGHT_IQ1_S:
        return word_at(w, 8 + g / 2) >> (g % 2 * 16 + 12) & 7;
    case WEIGHT_IQ1_M:
        return word_at(w, 12 + g / 8) >> (g / 4 % 2 * 16 + g % 4 * 3) & 7;
    case WEIGHT_IQ2_XXS:
        return word_at(w, 2 * g + 1) >> 28;
    case WEIGHT_IQ2_XS:
        return field_at(w, 16, g, 4);
    case WEIGHT_IQ2_S:
        return field_at(w, 18, g, 4);
    case WEIGHT_IQ3_XXS:
        return word_at(w, 16 + g) >> 28;
    default:
        return field_at(w, 26, g, 4);
    }
}

static ALWAYS_INLINE vi load_sub_scale(weight_type type, lane_words w, size_t g) {
    switch (type) {
    case WEIGHT_Q2_K:
        return (vi)field_at(w, 0, 2 * g, 4);
    case WEIGHT_Q3_K: {
        const vu low = word_at(w, 24 + g / 4 % 2) >> g / 8 * 4 & 0x0F0F0F0F;
        const vu top = word_at(w, 26) >> g / 4 * 2 & 0x03030303;
        return (vi)((low | top << 4) >> g % 4 * 8 & 255) - 32;
    }
    case WEIGHT_IQ4_XS:
        return (vi)(field_at(w, 1, g, 4) | field_at(w, 0, 8 + g, 2) << 4) - 32;
    default:
        return (vi)(load_codebook_sub_scale(type, w, g) << 1 | 1);
    }
}

static ALWAYS_INLINE void unpack_verbatim_scales(weight_type type, const uint8_t *block,
                                                 size_t index, lane_words w,
                                                 unpacked_chunk *restrict out) {
    const panel_format f = panel_format_of(type);
    if (type == WEIGHT_NVFP4) {
        UNROLL
        for (size_t g = 0; g < 4; g++) {
            const vu byte = field_at(w, 0, g, 8);
            out->scales[4 * index + g][w.v] =
                (vf)((vi)(vf_e4m3_magnitude(byte) * 0.5f) & (byte != 0x7F));
        }
        return;
    }
    out->scales[index][w.v] = load_scale(type, block, w);
    if (type == WEIGHT_Q2_K) {
        out->minimums[0][w.v] = vf_from_halves(word_at(w, 20) >> 16);
    }
    const size_t n_groups = panel_has_small_blocks(f) ? 0 : f.block_values / f.group_values;
    UNROLL
    for (size_t g = 0; g < n_groups; g += 2) {
        const vi scales[2] = {load_sub_scale(type, w, g), load_sub_scale(type, w, g + 1)};
        const vi sub_mins[2] = {(vi)field_at(w, 0, 2 * g + 1, 4), (vi)field_at(w, 0, 2 * g + 3, 4)};
        set_group_pair(f, g, w.v, scales, sub_mins, out);
    }
}

/* A step of a type without a codebook. */
static ALWAYS_INLINE vu load_verbatim_step(weight_type type, lane_words w, size_t run,
                                           size_t step) {
    if (type == WEIGHT_Q2_K || type == WEIGHT_Q3_K) {
        const size_t first = type == WEIGHT_Q2_K ? 4 : 8;
        const vu low = word_at(w, first + run / 4 * RUN_STEPS + step) >> run % 4 * 2 & 0x03030303;
        const vu third = word_at(w, step) >> run << 2;
        return type == WEIGHT_Q2_K ? low : low | (third & 0x04040404);
    }
    if (type == WEIGHT_Q1_0) {
        const size_t bit = step / 2 + step % 2 * 4;
        return (bit == 0 ? word_at(w, run) << 1 : word_at(w, run) >> (bit - 1)) & 0x02020202;
    }
    if (type == WEIGHT_Q2_0) {
        return word_at(w, 2 * run + step / 4) >> step % 4 * 2 & 0x03030303;
    }
    if (type == WEIGHT_NVFP4) {
        const vu word = word_at(w, 1 + 4 * run + step / 4 * 2 + step % 2);
        return vu_shuffle_bytes(load_code_table(type, MXFP4_VALUES),
                                word >> step / 2 % 2 * 4 & 0x0F0F0F0F);
    }
    const vu table = load_code_table(type, type == WEIGHT_MXFP4 ? MXFP4_VALUES : IQ4_VALUES);
    const size_t first = type == WEIGHT_IQ4_XS ? 2 + 4 * run : 0;
    return vu_shuffle_bytes(table, word_at(w, first + step % 4) >> step / 4 * 4 & 0x0F0F0F0F);
}

static ALWAYS_INLINE const uint8_t *verbatim_words(weight_type type, const uint8_t *block) {
    return block + panel_verbatim_layout(type).scale_bytes * PANEL_WIDTH;
}
