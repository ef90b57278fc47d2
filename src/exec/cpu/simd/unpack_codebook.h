/* unpack_codebook.h: the codes of the types whose blocks hold indices into a codebook.
 * quant/integers.c describes their blocks, and quant/codebooks.h the entries. */
#pragma once
#include "exec/cpu/simd/quant_chunk.h"
#include "exec/cpu/wide_codebooks.h"

/* Four indices, 16 bits each: the first and third, and the second and fourth. */
typedef struct {
    vu pairs[2];
} four_indices;

/* The low bits of each are a byte of `low`, and its `n_top` top bits lie `stride` apart in `top`.
 */
static ALWAYS_INLINE four_indices join_indices(vu low, vu top, int n_top, int stride) {
    const vu spread = top << 8 | top << (24 - 2 * stride);
    const uint32_t mask = ((1u << n_top) - 1) * 0x01000100u;
    return (four_indices){{(low & 0x00FF00FF) | (spread & mask),
                           (low >> 8 & 0x00FF00FF) | (spread >> stride & mask)}};
}

/* The indices of entries [4 * i, 4 * i + 4) of a block. */
static ALWAYS_INLINE four_indices load_indices(weight_type type, lane_words w, size_t i) {
    switch (type) {
    case WEIGHT_IQ1_S:
        return join_indices(word_at(w, i), field_at(w, 8, i, 16), 3, 3);
    case WEIGHT_IQ1_M:
        return join_indices(word_at(w, i), field_at(w, 8, i, 16), 3, 4);
    case WEIGHT_IQ2_XS: {
        const vu first = word_at(w, 2 * i) & 0x01FF01FF;
        const vu second = word_at(w, 2 * i + 1) & 0x01FF01FF;
        return (four_indices){
            {(first & 0xFFFF) | second << 16, first >> 16 | (second & 0xFFFF0000)}};
    }
    case WEIGHT_IQ2_S:
        return join_indices(word_at(w, i), field_at(w, 16, i, 8), 2, 2);
    case WEIGHT_IQ3_S:
        return join_indices(word_at(w, i), field_at(w, 16, i, 4), 1, 1);
    default:
        return join_indices(word_at(w, type == WEIGHT_IQ2_XXS ? 2 * i : i), (vu){0}, 0, 0);
    }
}

/* Each byte has seven signs, and gets the eighth, their parity. */
static ALWAYS_INLINE vu complete_signs(vu sevens) {
    static const uint8_t parities[] = {0,   128, 128, 0,   128, 0,   0,   128,
                                       128, 0,   0,   128, 0,   128, 128, 0};
    return sevens | vu_shuffle_bytes(vu_load_table(parities), (sevens ^ sevens >> 4) & 0x0F0F0F0F);
}

static ALWAYS_INLINE vu spread_sevens(vu word) {
    const vu halves = (word & 0x3FFF) | (word << 2 & 0x3FFF0000);
    return (halves & 0x007F007F) | (halves << 1 & 0x7F007F00);
}

/* A run's 32 signs, or for IQ1 the 16 bits that hold its flags. */
static ALWAYS_INLINE vu load_flags(weight_type type, lane_words w, size_t run) {
    switch (type) {
    case WEIGHT_IQ2_XXS:
        return complete_signs(spread_sevens(word_at(w, 2 * run + 1)));
    case WEIGHT_IQ2_XS: {
        const vu first = word_at(w, 2 * run);
        const vu second = word_at(w, 2 * run + 1);
        return complete_signs((first >> 9 & 0x7F) | (first >> 17 & 0x7F00) |
                              (second << 7 & 0x7F0000) | (second >> 1 & 0x7F000000));
    }
    case WEIGHT_IQ2_S:
        return word_at(w, 8 + run);
    case WEIGHT_IQ3_XXS:
        return complete_signs(spread_sevens(word_at(w, 16 + run)));
    case WEIGHT_IQ3_S:
        return word_at(w, 18 + run);
    default:
        return field_at(w, 8, run, 16);
    }
}

static ALWAYS_INLINE bool is_iq1(weight_type type) {
    return type == WEIGHT_IQ1_S || type == WEIGHT_IQ1_M;
}

/* All ones in the lanes whose flag is set for this step of IQ1. */
static ALWAYS_INLINE vu step_flag(weight_type type, vu flags, size_t step) {
    const size_t bit = type == WEIGHT_IQ1_S ? 15 : step / 2 * 4 + 3;
    return (vu)((vi)(flags << (31 - bit)) >> 31);
}

/* Each byte of a step gets the byte that holds its sign, which is at its bit of sign_bits. */
static ALWAYS_INLINE vu step_signs(vu flags, size_t step) {
    return pick_bytes(flags, (uint32_t)(step / 2 * 0x01010101));
}

static ALWAYS_INLINE uint32_t sign_bits(size_t step) {
    return 0x08040201u << step % 2 * 4;
}

static ALWAYS_INLINE size_t count_fours(weight_type type) {
    return MAX_FOURS / codebook_of(type).entry_steps;
}

/* The whole block's indices come first, so that no load waits for stores of another width. */
static ALWAYS_INLINE void unpack_indices(weight_type type, const uint8_t *words,
                                         block_indices *restrict out) {
    for (size_t v = 0; v < PANEL_VECTORS; v++) {
        UNROLL
        for (size_t i = 0; i < count_fours(type); i++) {
            const four_indices four = load_indices(type, (lane_words){words, v}, i);
            out->fours[i][0][v] = four.pairs[0];
            out->fours[i][1][v] = four.pairs[1];
        }
    }
}

#ifdef HAS_LOOK_UP
enum { ENTRY_ADVANCES = CHUNK_RUNS, ENTRY_VECTORS = LONE_ROW_VECTORS };

/* Replaces a whole block's indices with their entries, so that the codebook stays in registers. */
static ALWAYS_INLINE void find_entries(weight_type type, const uint8_t *words,
                                       block_indices *indices, lookahead *ahead) {
    const codebook_shape shape = codebook_of(type);
    const size_t n_items = count_fours(type) * 4 * PANEL_WIDTH / CHUNK_RUNS;
    unpack_indices(type, words, indices);
    for (size_t run = 0; run < CHUNK_RUNS; run++) {
        lookahead_advance(ahead);
        look_up(shape.book->entries, shape.n_entries, indices->items + run * n_items, n_items);
    }
}

static ALWAYS_INLINE vu load_codebook_step(weight_type type, lane_words w,
                                           const block_indices *indices, size_t run, size_t step) {
    const codebook_shape shape = codebook_of(type);
    const size_t e = step / shape.entry_steps;
    const vu pair = indices->fours[run * (2 / shape.entry_steps) + e / 4][e % 2][w.v];
    const vu nibbles =
        e % 4 < 2 ? (pair & 0xFFFF) | pair << 12 : pair >> 16 | (pair >> 4 & 0xFFFF0000);
    const vu levels =
        shape.entry_steps == 1 ? nibbles & 0x07070707 : nibbles >> step % 2 * 2 & 0x03030303;
    const vu flags = load_flags(type, w, run);
    const uint32_t each_flag = CODEBOOK_FLAG * 0x01010101u;
    return vu_shuffle_bytes(load_code_table(type, shape.book->values),
                            is_iq1(type) ? levels | (step_flag(type, flags, step) & each_flag)
                                         : vu_add_where_set(levels, step_signs(flags, step),
                                                            sign_bits(step), each_flag));
}
#else
/* A direct tile takes one vector at a time, since that is already much code. */
enum { ENTRY_ADVANCES = 0, ENTRY_VECTORS = 1 };

/* Word `index` of each lane's entry, which has `n_words`: one or two. By plain loads, which keep up
 * with gathers, and which no microcode slows down. */
static ALWAYS_INLINE vu vu_load_entries(const int8_t *const entries[LANES], size_t n_words,
                                        size_t index);
/* Negates each byte in which `flags` has the one bit of `bits`. */
static ALWAYS_INLINE vb vb_negate_where_set(vb values, vu flags, uint32_t bits);

/* An index of one byte is read where the panel has it. */
static ALWAYS_INLINE void find_entries(weight_type type, const uint8_t *words,
                                       block_indices *indices, lookahead *ahead) {
    (void)ahead;
    if (codebook_of(type).n_entries > 256) {
        unpack_indices(type, words, indices);
    }
}

static ALWAYS_INLINE vu load_codebook_step(weight_type type, lane_words w,
                                           const block_indices *indices, size_t run, size_t step) {
    const codebook_shape shape = codebook_of(type);
    const size_t e = step / shape.entry_steps;
    const size_t four = run * (2 / shape.entry_steps) + e / 4;
    const uint8_t *bytes = w.words + four * shape.entry_steps * PANEL_WORD_BYTES + w.v * sizeof(vu);
    const uint16_t *halves =
        indices->items + (2 * four + e % 2) * 2 * PANEL_WIDTH + w.v * 2 * LANES;
    const int8_t *entries[LANES];
    UNROLL
    for (size_t lane = 0; lane < LANES; lane++) {
        const size_t index =
            shape.n_entries > 256 ? halves[2 * lane + e % 4 / 2] : bytes[4 * lane + e % 4];
        entries[lane] = shape.wide + index * 4 * shape.entry_steps;
    }
    const vb values = (vb)vu_load_entries(entries, shape.entry_steps, step % shape.entry_steps);
    const vu flags = load_flags(type, w, run);
    const vb flagged = is_iq1(type)
                           ? values - ((vb)step_flag(type, flags, step) & 2)
                           : vb_negate_where_set(values, step_signs(flags, step), sign_bits(step));
    return (vu)(flagged + (uint8_t)panel_format_of(type).zero);
}
#endif
