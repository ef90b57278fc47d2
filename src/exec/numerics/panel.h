/* panel.h: the layout that kernels read weights in, the same for every instruction set.
 *
 * A panel is PANEL_WIDTH outputs (rows of the file's matrix), transposed so that a SIMD lane is an
 * output. It is exactly as large as those rows were. A float panel is [n_inputs][PANEL_WIDTH].
 * A quantised panel is a run of blocks, each with these parts, those that its type has:
 *
 *   f16 scale      [PANEL_WIDTH]
 *   f16 minimum    [PANEL_WIDTH]
 *   u32 sub-scales [n_scale_words][PANEL_WIDTH]   the file's bytes, four at a time
 *   for each run of 32 inputs:
 *     u32 codes    [bits][PANEL_WIDTH]
 *
 * A *step* is four consecutive inputs, one unsigned code a byte: what one dot-product instruction
 * takes. Most steps fill the low bits of a word's bytes, so that one mask unpacks them. The others
 * lie in pieces in the bits that are left (panel_step_piece).
 *
 * The codes of a *verbatim* type are bit planes or indices, which kernels read best as the file has
 * them. Its block is the file's bytes, four at a time, after the scale if that is left over:
 *
 *   u8 or f16 scale [PANEL_WIDTH]
 *   u32 words       [verbatim_bytes / 4][PANEL_WIDTH]
 *
 * In Q1_0 and Q2_0 the bits of each word are exchanged, so that a step has a byte for each code. */
#pragma once
#include "quant/weight_type.h"

enum {
    PANEL_WIDTH = 32,
    PANEL_WORD_BYTES = 4 * PANEL_WIDTH, /* one u32 for each output */
    PANEL_HALF_BYTES = 2 * PANEL_WIDTH,
    RUN_VALUES = 32,
    RUN_STEPS = 8,
    LARGE_BLOCK_VALUES = 256,
};

/* A weight is   scale * (code - zero) + minimum                        in *small* blocks,
 * and           scale * sub_scale * (code - zero) - minimum * sub_min  in blocks of 256.
 * NVFP4's blocks are small, but have sub-scales. */
typedef struct {
    size_t block_values;
    size_t group_values; /* that share a sub-scale */
    size_t bits;         /* of an unpacked code */
    size_t n_scale_words;
    int32_t zero;
    bool has_minimum;
    size_t verbatim_bytes; /* of a block in the file; 0 unless the type is verbatim */
} panel_format;

/* The columns after the type are panel_format's. */
#define PANEL_QUANT_TYPES(X)                                                                       \
    X(Q4_0, 32, 32, 4, 0, 8, false, 0)                                                             \
    X(Q4_1, 32, 32, 4, 0, 0, true, 0)                                                              \
    X(Q5_0, 32, 32, 5, 0, 16, false, 0)                                                            \
    X(Q5_1, 32, 32, 5, 0, 0, true, 0)                                                              \
    X(Q8_0, 32, 32, 8, 0, 128, false, 0)                                                           \
    X(Q4_K, 256, 32, 4, 3, 0, true, 0)                                                             \
    X(Q5_K, 256, 32, 5, 3, 0, true, 0)                                                             \
    X(Q6_K, 256, 16, 6, 4, 32, false, 0)                                                           \
    X(Q2_K, 256, 16, 2, 0, 0, true, 84)                                                            \
    X(Q3_K, 256, 16, 3, 0, 4, false, 110)                                                          \
    X(IQ1_S, 256, 32, 5, 0, 16, false, 50)                                                         \
    X(IQ1_M, 256, 16, 5, 0, 16, false, 56)                                                         \
    X(IQ2_XXS, 256, 32, 7, 0, 64, false, 66)                                                       \
    X(IQ2_XS, 256, 16, 7, 0, 64, false, 74)                                                        \
    X(IQ2_S, 256, 16, 7, 0, 64, false, 82)                                                         \
    X(IQ3_XXS, 256, 32, 7, 0, 64, false, 98)                                                       \
    X(IQ3_S, 256, 32, 5, 0, 16, false, 110)                                                        \
    X(IQ4_NL, 32, 32, 8, 0, 128, false, 18)                                                        \
    X(IQ4_XS, 256, 32, 8, 0, 128, false, 136)                                                      \
    X(MXFP4, 32, 32, 5, 0, 16, false, 17)                                                          \
    X(NVFP4, 64, 16, 5, 0, 16, false, 36)                                                          \
    X(Q1_0, 128, 128, 2, 0, 1, false, 18)                                                          \
    X(Q2_0, 64, 64, 2, 0, 1, false, 18)
#define PANEL_FLOAT_TYPES(X) X(F32) X(F16) X(BF16) X(F8_E4M3)

/* Inline, so that a kernel for one type sees constants. A float type has no bits. */
static ALWAYS_INLINE panel_format panel_format_of(weight_type type) {
    switch (type) {
#define FORMAT_CASE(name, ...)                                                                     \
    case WEIGHT_##name:                                                                            \
        return (panel_format){__VA_ARGS__};
        PANEL_QUANT_TYPES(FORMAT_CASE)
#undef FORMAT_CASE
    default:
        return (panel_format){.block_values = 1, .group_values = 1};
    }
}

static ALWAYS_INLINE bool panel_has_small_blocks(panel_format f) {
    return f.block_values < LARGE_BLOCK_VALUES;
}

static ALWAYS_INLINE size_t panel_float_bytes(weight_type type) {
    return type == WEIGHT_F32 ? 4 : type == WEIGHT_F8_E4M3 ? 1 : 2;
}

static ALWAYS_INLINE size_t panel_scale_words_offset(panel_format f) {
    return f.has_minimum ? 2 * PANEL_HALF_BYTES : PANEL_HALF_BYTES;
}

static ALWAYS_INLINE size_t panel_run_offset(panel_format f, size_t run) {
    return panel_scale_words_offset(f) + (f.n_scale_words + run * f.bits) * PANEL_WORD_BYTES;
}

static ALWAYS_INLINE size_t panel_block_bytes(panel_format f) {
    return f.verbatim_bytes > 0 ? f.verbatim_bytes * PANEL_WIDTH
                                : panel_run_offset(f, f.block_values / RUN_VALUES);
}

/* Where a verbatim type's left-over scale and its words start, in a block of the file. */
typedef struct {
    size_t scale_bytes, scale_at, words_at;
} verbatim_layout;

static ALWAYS_INLINE verbatim_layout panel_verbatim_layout(weight_type type) {
    const size_t n_bytes = panel_format_of(type).verbatim_bytes;
    return type == WEIGHT_Q3_K ? (verbatim_layout){2, n_bytes - 2, 0}
                               : (verbatim_layout){n_bytes % 4, 0, n_bytes % 4};
}

/* In each byte, `n_bits` of a step's code from bit `to` on are those of a word from `from` on. */
typedef struct {
    size_t word;
    int from, to, n_bits;
} step_piece;

enum { MAX_STEP_PIECES = 3 };

/* A step that has fewer pieces gives the rest no bits. */
static ALWAYS_INLINE step_piece panel_step_piece(size_t bits, size_t step, size_t index) {
    static const step_piece last_of_five[][MAX_STEP_PIECES] = {
        {{0, 5, 0, 3}, {1, 6, 3, 2}},
        {{2, 5, 0, 3}, {3, 6, 3, 2}},
        {{4, 5, 0, 3}, {1, 5, 3, 1}, {3, 5, 4, 1}},
    };
    if (bits == 5 && step >= 5) {
        return last_of_five[step - 5][index];
    }
    if (bits == 6 && step % 4 == 3) {
        return (step_piece){step / 4 * 3 + index, 6, 2 * (int)index, 2};
    }
    const size_t word = bits == 4 ? step / 2 : bits == 6 ? step - step / 4 : step;
    return (step_piece){word, bits == 4 ? (int)step % 2 * 4 : 0, 0, index == 0 ? (int)bits : 0};
}

/* The piece's bits of a word, or of a vector of words, at their place in the code. */
#define PIECE_OF(word, piece)                                                                      \
    ((word) >> ((piece).from - (piece).to) &                                                       \
     (((1u << (piece).n_bits) - 1) << (piece).to) * 0x01010101u)

/* One output's part of a block, unpacked. */
typedef struct {
    float scale;
    float minimum;
    int32_t sub_scales[16];
    int32_t sub_mins[16];
    uint8_t codes[LARGE_BLOCK_VALUES];
} panel_cell;

/* From PANEL_WIDTH rows as the file holds them. */
void panel_pack(weight_type type, const uint8_t *rows, size_t n_inputs, uint8_t *panel);
/* And back, to the very same bytes of its first `n_rows`. */
void panel_unpack(weight_type type, const uint8_t *panel, size_t n_inputs, size_t n_rows,
                  uint8_t *rows);
void panel_read_cell(weight_type type, const uint8_t *block, size_t output, panel_cell *cell);
float panel_read_float(weight_type type, const uint8_t *panel, size_t input, size_t output);
/* The weights of one output: an embedding's row. */
void panel_decode(weight_type type, const uint8_t *panel, size_t n_inputs, size_t output,
                  float *values);
