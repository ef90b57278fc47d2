/* quant_chunk.h: a chunk of a panel, unpacked for the tile loops, and the means to fill it. */
#pragma once
#include "exec/cpu/simd/vector.h"

enum { CHUNK_STEPS = CHUNK_RUNS * RUN_STEPS, MAX_GROUPS = 16 };

typedef struct {
    vi codes[CHUNK_STEPS][PANEL_VECTORS];
    int32_t zero; /* of the codes; only batch_product.h sets it */
    /* For blocks of 256. */
    vi sub_scales[MAX_GROUPS][PANEL_VECTORS];
    vi offset_pairs[MAX_GROUPS / 2][PANEL_VECTORS]; /* int16 factors of the groups' input sums */
    /* For verbatim types, and for batch_product.h. */
    vf scales[MAX_GROUPS][PANEL_VECTORS]; /* of each block, or each group of a small one */
    vf minimums[CHUNK_RUNS][PANEL_VECTORS];
} unpacked_chunk;

static ALWAYS_INLINE vu load_words(const uint8_t *words, size_t word, size_t v) {
    return (vu)vi_load(words + word * PANEL_WORD_BYTES + v * sizeof(vi));
}

/* The words of a verbatim block, for the outputs of vector `v`. */
typedef struct {
    const uint8_t *words;
    size_t v;
} lane_words;

static ALWAYS_INLINE vu word_at(lane_words w, size_t word) {
    return load_words(w.words, word, w.v);
}

/* Field `index` of those that start at word `first`, and are `width` bits each. */
static ALWAYS_INLINE vu field_at(lane_words w, size_t first, size_t index, size_t width) {
    return word_at(w, first + index * width / 32) >> index * width % 32 & ((1u << width) - 1);
}

/* The codes of 16 values, for vu_shuffle_bytes. */
static ALWAYS_INLINE vu load_code_table(weight_type type, const int8_t *values) {
    return (vu)((vb)vu_load_table(values) + (uint8_t)panel_format_of(type).zero);
}

static ALWAYS_INLINE vf load_halves(const uint8_t *halves, size_t v) {
    return vf_load_f16(halves + 2 * LANES * v);
}

/* Sets groups `g` and `g + 1`. Without minimums, an offset is the zero point times the scale. */
static ALWAYS_INLINE void set_group_pair(panel_format f, size_t g, size_t v, const vi scales[2],
                                         const vi sub_mins[2], unpacked_chunk *out) {
    const int32_t factor = -f.zero;
    const vu first = (vu)(f.has_minimum ? sub_mins[0] : scales[0] * factor);
    const vu second = (vu)(f.has_minimum ? sub_mins[1] : scales[1] * factor);
    out->sub_scales[g][v] = dot_scale_form(f.bits, scales[0]);
    out->sub_scales[g + 1][v] = dot_scale_form(f.bits, scales[1]);
    out->offset_pairs[g / 2][v] = (vi)((first & 0xFFFF) | second << 16);
}
