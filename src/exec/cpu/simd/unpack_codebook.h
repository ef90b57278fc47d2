/* unpack_codebook.h: the codes of the types whose blocks hold indices into a codebook.
 * quant/integers.c describes their blocks, and quant/codebooks.h the entries. */
#pragma once
#include "exec/cpu/simd/quant_chunk.h"
#include "quant/codebooks.h"

typedef struct {
    const codebook *book;
    size_t n_entries;
    size_t entry_steps;
} codebook_shape;

/* No entries, for a type without a codebook. */
static ALWAYS_INLINE codebook_shape codebook_of(weight_type type) {
    switch (type) {
    case WEIGHT_IQ1_S:
    case WEIGHT_IQ1_M:
        return (codebook_shape){&CODEBOOK_IQ1, IQ1_ENTRY_COUNT, 2};
    case WEIGHT_IQ2_XXS:
        return (codebook_shape){&CODEBOOK_IQ2_XXS, IQ2_XXS_ENTRY_COUNT, 2};
    case WEIGHT_IQ2_XS:
        return (codebook_shape){&CODEBOOK_IQ2_XS, IQ2_XS_ENTRY_COUNT, 2};
    case WEIGHT_IQ2_S:
        return (codebook_shape){&CODEBOOK_IQ2_S, IQ2_S_ENTRY_COUNT, 2};
    case WEIGHT_IQ3_XXS:
        return (codebook_shape){&CODEBOOK_IQ3_XXS, IQ3_XXS_ENTRY_COUNT, 1};
    case WEIGHT_IQ3_S:
        return (codebook_shape){&CODEBOOK_IQ3_S, IQ3_S_ENTRY_COUNT, 1};
    default:
        return (codebook_shape){0};
    }
}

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

/* Adds CODEBOOK_FLAG to each level of a step whose flag is set. */
static ALWAYS_INLINE vu add_flags(weight_type type, vu levels, vu flags, size_t step) {
    const uint32_t each_flag = CODEBOOK_FLAG * 0x01010101u;
    if (type == WEIGHT_IQ1_S || type == WEIGHT_IQ1_M) {
        const size_t bit = type == WEIGHT_IQ1_S ? 15 : step / 2 * 4 + 3;
        return levels | ((vu)((vi)(flags << (31 - bit)) >> 31) & each_flag);
    }
    static const uint32_t lane_starts[] = {0, 0x04040404, 0x08080808, 0x0C0C0C0C};
    const vu signs =
        vu_shuffle_bytes(flags, vu_load_table(lane_starts) + (uint32_t)(step / 2 * 0x01010101));
    return vu_add_where_set(levels, signs, 0x08040201u << step % 2 * 4, each_flag);
}

enum { MAX_FOURS = CHUNK_STEPS / 4 };

/* A block's indices: [i] is four_indices of entries [4 * i, 4 * i + 4). */
typedef union {
    vu fours[MAX_FOURS][2][PANEL_VECTORS];
    uint16_t items[CHUNK_STEPS * PANEL_WIDTH];
} block_indices;

static ALWAYS_INLINE size_t count_fours(weight_type type) {
    return MAX_FOURS / codebook_of(type).entry_steps;
}

/* Entries come by plain loads, which keep up with gathers, and which no microcode slows down. An
 * index of one byte is read where the panel has it. */
static ALWAYS_INLINE vu load_entries(weight_type type, lane_words w, const block_indices *indices,
                                     size_t four, size_t pair) {
    const codebook_shape shape = codebook_of(type);
    const uint8_t *bytes = w.words + four * shape.entry_steps * PANEL_WORD_BYTES + w.v * sizeof(vu);
    const uint8_t *halves = (const uint8_t *)&indices->fours[four][pair][w.v];
    vh entries = {0};
    UNROLL
    for (size_t i = 0; i < 2 * (size_t)LANES; i++) {
        uint16_t index;
        if (shape.n_entries > 256) {
            memcpy(&index, halves + 2 * i, sizeof index);
        } else {
            index = bytes[2 * i + pair];
        }
        entries[i] = shape.book->entries[index];
    }
    return (vu)entries;
}

/* Replaces the indices with their entries, if the instruction set has a way to, and tells whether.
 * It takes the whole block, so that the codebook stays in registers. */
static ALWAYS_INLINE bool look_up_block(weight_type type, block_indices *indices,
                                        lookahead *ahead) {
#ifdef HAS_LOOK_UP
    const codebook_shape shape = codebook_of(type);
    const size_t n_items = count_fours(type) * 4 * PANEL_WIDTH / CHUNK_RUNS;
    for (size_t run = 0; run < CHUNK_RUNS; run++) {
        lookahead_advance(ahead);
        look_up(shape.book->entries, shape.n_entries, indices->items + run * n_items, n_items);
    }
    return true;
#else
    (void)type, (void)indices, (void)ahead;
    return false;
#endif
}

/* Entries that are loaded singly are expanded at once, so that the loads and the arithmetic
 * overlap. */
static ALWAYS_INLINE void expand_entries(weight_type type, lane_words w, size_t run,
                                         const block_indices *indices, bool is_looked_up, vu table,
                                         vi codes[RUN_STEPS][PANEL_VECTORS]) {
    const size_t entry_steps = codebook_of(type).entry_steps;
    const size_t n_entries = RUN_STEPS / entry_steps;
    const uint32_t level_mask = entry_steps == 1 ? 0x07070707 : 0x03030303;
    const vu flags = load_flags(type, w, run);
    vu pairs[2];
    UNROLL
    for (size_t e = 0; e < n_entries; e++) {
        const size_t four = run * (n_entries / 4) + e / 4;
        if (e % 4 < 2) {
            pairs[e % 2] = is_looked_up ? indices->fours[four][e % 2][w.v]
                                        : load_entries(type, w, indices, four, e % 2);
        }
        const vu pair = pairs[e % 2];
        const vu nibbles =
            e % 4 < 2 ? (pair & 0xFFFF) | pair << 12 : pair >> 16 | (pair >> 4 & 0xFFFF0000);
        UNROLL
        for (size_t i = 0; i < entry_steps; i++) {
            const size_t step = e * entry_steps + i;
            const vu levels = nibbles >> 2 * i & level_mask;
            codes[step][w.v] = (vi)vu_shuffle_bytes(table, add_flags(type, levels, flags, step));
        }
    }
}

/* The whole block's indices come first, so that no load waits for stores of another width. */
static ALWAYS_INLINE void unpack_entries(weight_type type, const uint8_t *words,
                                         unpacked_chunk *out, lookahead *ahead) {
    block_indices indices;
    for (size_t v = 0; v < PANEL_VECTORS; v++) {
        UNROLL
        for (size_t i = 0; i < count_fours(type); i++) {
            const four_indices four = load_indices(type, (lane_words){words, v}, i);
            indices.fours[i][0][v] = four.pairs[0];
            indices.fours[i][1][v] = four.pairs[1];
        }
    }
    const bool is_looked_up = look_up_block(type, &indices, ahead);
    const vu table = load_code_table(type, codebook_of(type).book->values);
    for (size_t run = 0; run < CHUNK_RUNS; run++) {
        if (!is_looked_up) {
            lookahead_advance(ahead);
        }
        for (size_t v = 0; v < PANEL_VECTORS; v++) {
            expand_entries(type, (lane_words){words, v}, run, &indices, is_looked_up, table,
                           &out->codes[run * RUN_STEPS]);
        }
    }
}
