/* quant_chunk.h: a chunk of a panel, unpacked for the tile loops, and the means to fill it. */
#pragma once
#include "exec/cpu/simd/prepared_row.h"

enum { MAX_GROUPS = 16, MAX_FOURS = CHUNK_STEPS / 4 };

typedef int16_t vi16 __attribute__((vector_size(4 * LANES)));

/* A block's indices into its codebook: [i] is four_indices of entries [4 * i, 4 * i + 4). */
typedef union {
    vu fours[MAX_FOURS][2][PANEL_VECTORS];
    uint16_t items[CHUNK_STEPS * PANEL_WIDTH];
} block_indices;

typedef struct {
    vi codes[CHUNK_STEPS][PANEL_VECTORS];
    int32_t zero; /* of the codes; only batch_product.h sets it */
    /* For blocks of 256. */
    vi sub_scales[MAX_GROUPS][PANEL_VECTORS];
    vi offset_pairs[MAX_GROUPS / 2][PANEL_VECTORS]; /* int16 factors of the groups' input sums */
    /* For verbatim types, and for batch_product.h. */
    vf scales[MAX_GROUPS][PANEL_VECTORS]; /* of each block, or each group of a small one */
    vf minimums[CHUNK_RUNS][PANEL_VECTORS];
    block_indices indices;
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

/* Each byte of `picks` names a byte of the same word, or is 0x80 for a zero. */
static ALWAYS_INLINE vu pick_bytes(vu words, uint32_t picks) {
    vu indices = {0};
    UNROLL
    for (uint32_t lane = 0; lane < LANES; lane++) {
        indices[lane] = picks + lane % 4 * 0x04040404;
    }
    return vu_shuffle_bytes(words, indices);
}

/* Whether a block of 256 needs the sums of its groups' inputs. */
static ALWAYS_INLINE bool needs_offsets(panel_format f) {
    return f.has_minimum || !dots_are_centred(f);
}

/* Sets groups `g` and `g + 1`. Without minimums, an offset is the zero point times the scale. */
static ALWAYS_INLINE void set_group_pair(panel_format f, size_t g, size_t v, const vi scales[2],
                                         const vi sub_mins[2], unpacked_chunk *out) {
    const int32_t factor = -f.zero;
    const vu first = (vu)(f.has_minimum ? sub_mins[0] : scales[0] * factor);
    const vu second = (vu)(f.has_minimum ? sub_mins[1] : scales[1] * factor);
    out->sub_scales[g][v] = dot_scale_form(f.bits, scales[0]);
    out->sub_scales[g + 1][v] = dot_scale_form(f.bits, scales[1]);
    if (needs_offsets(f)) {
        out->offset_pairs[g / 2][v] = (vi)((first & 0xFFFF) | second << 16);
    }
}
