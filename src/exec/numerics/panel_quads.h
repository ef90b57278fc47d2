/* panel_quads.h: what packing a panel and unpacking one have in common. */
#pragma once
#include <string.h>

#include "exec/numerics/panel.h"
#include "exec/numerics/unroll.h"

#define EACH_BYTE(byte) ((byte)*0x01010101u)
#if defined(__clang__)
#define SHUFFLE __builtin_shufflevector
#else
#define SHUFFLE(a, b, ...) __builtin_shuffle(a, b, (quad){__VA_ARGS__})
#endif

enum { QUAD = 4, MAX_BLOCK_WORDS = 52 };

/* A word of each of four outputs. */
typedef uint32_t quad __attribute__((vector_size(4 * QUAD)));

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

static ALWAYS_INLINE void transpose_quads(const uint8_t *from, size_t from_stride_bytes,
                                          uint8_t *to, size_t to_stride_bytes) {
    quad in[QUAD];
    UNROLL
    for (size_t i = 0; i < QUAD; i++) {
        memcpy(&in[i], from + i * from_stride_bytes, sizeof in[i]);
    }
    const quad pairs[QUAD] = {SHUFFLE(in[0], in[1], 0, 4, 1, 5), SHUFFLE(in[2], in[3], 0, 4, 1, 5),
                              SHUFFLE(in[0], in[1], 2, 6, 3, 7), SHUFFLE(in[2], in[3], 2, 6, 3, 7)};
    UNROLL
    for (size_t w = 0; w < QUAD; w += 2) {
        const quad even = SHUFFLE(pairs[w], pairs[w + 1], 0, 1, 4, 5);
        const quad odd = SHUFFLE(pairs[w], pairs[w + 1], 2, 3, 6, 7);
        memcpy(to + w * to_stride_bytes, &even, sizeof even);
        memcpy(to + (w + 1) * to_stride_bytes, &odd, sizeof odd);
    }
}

static ALWAYS_INLINE quad field(quad word, size_t shift, uint32_t mask) {
    return word >> shift & EACH_BYTE(mask);
}

static ALWAYS_INLINE bool exchanges_bits(weight_type type) {
    return type == WEIGHT_Q1_0 || type == WEIGHT_Q2_0;
}

/* Swaps the bits of `mask` with those that lie `distance` above them. */
static ALWAYS_INLINE quad swap_bits(quad word, uint32_t mask, int distance) {
    const quad differing = (word ^ word >> distance) & mask;
    return word ^ differing ^ differing << distance;
}

/* From the file's order of a word's bits to the panel's, or back. Step s then starts at bit
 * s % 4 * 2 of each byte in Q2_0, and is bit s / 2 + s % 2 * 4 in Q1_0. */
static ALWAYS_INLINE quad exchange_bits(weight_type type, quad word) {
    return type == WEIGHT_Q1_0 ? swap_bits(swap_bits(word, 0x00AA00AA, 7), 0x0000CCCC, 14)
                               : swap_bits(swap_bits(word, 0x00CC00CC, 6), 0x0000F0F0, 12);
}

/* Likewise, in place, for the four words of a block of four outputs. */
static ALWAYS_INLINE void exchange_block_bits(weight_type type, uint8_t *quads,
                                              size_t stride_bytes) {
    for (size_t i = 0; exchanges_bits(type) && i < QUAD; i++) {
        quad word;
        memcpy(&word, quads + i * stride_bytes, sizeof word);
        word = exchange_bits(type, word);
        memcpy(quads + i * stride_bytes, &word, sizeof word);
    }
}
