/* pairs.h: the integers that attention multiplies, whatever the type of its cache.
 *
 * Keys, queries, values and softmax weights each become int16 with one scale. Pairs of those take
 * half the instructions of floats, and their sizes are bounded, so that a whole dot product is
 * exact in 32 bits and needs no order. Keys and queries have a bounded length, which rounds about
 * as finely as f16 does. Values have a bounded peak, and a tile's weights a bounded sum. */
#pragma once
#include "exec/numerics/elements.h"

/* Their product, with what rounding adds, is below 2^31. */
#define KEY_LENGTH 32000.0f
#define QUERY_LENGTH 65000.0f

/* A softmax's top score rises only when it is passed by this much, which is seldom. */
#define TOP_SLACK 8.0f
/* A score that is further below the top counts as this far, so that no product is subnormal. */
#define LOWEST_SCORE (-50.0f)
/* Adding this rounds to an integer, and leaves a float's exponent for it in the low bits. */
#define EXPONENT_BIAS (ROUNDING_BIAS + 127)
static const float WEIGHT_SERIES[] = {0.00958287f, 0.05590648f, 0.24024099f, 0.6931242f, 1.0f};

/* Element i of run r is the scale times pairs[r][i % 16][i / 16]. */
typedef struct {
    float scale;
    int16_t pairs[][RUN_PAIRS][2];
} pair_query;

static inline size_t pair_query_bytes(size_t width) {
    return sizeof(pair_query) + width * sizeof(int16_t);
}

/* Where element `d` lies among the halves of pairs. */
static inline size_t pair_place(size_t d) {
    return d - d % RUN_VALUES + d % RUN_PAIRS * 2 + d / RUN_PAIRS % 2;
}

/* exp(x) within 4e-6, which is finer than the weights are then rounded. */
static inline float element_weight(float x) {
    x = LOWEST_SCORE > x ? LOWEST_SCORE : x;
    const float biased = fmaf(x, EXP_LOG2_E, EXPONENT_BIAS);
    const float r = fmaf(x, EXP_LOG2_E, EXPONENT_BIAS - biased);
    float sum = WEIGHT_SERIES[0];
    for (size_t i = 1; i < COUNT_OF(WEIGHT_SERIES); i++) {
        sum = fmaf(sum, r, WEIGHT_SERIES[i]);
    }
    return sum * fp_from_bits(fp_to_bits(biased) << 23);
}

/* The least bf16 that scales up to 1,024 values to int16 whose length is at most `most`. It is 0 if
 * their squares would vanish, and NaN if one is not finite. */
static inline float bounded_scale(float peak, float length, float most) {
    if (!(peak > 1e-18f && peak < INFINITY)) {
        return peak < INFINITY ? 0.0f : NAN;
    }
    const float by_length = length < INFINITY ? length / most : peak * (32 / most);
    const float least = by_length > pair_scale(peak) ? by_length : pair_scale(peak);
    return fp_from_bits((fp_to_bits(least) + 0xFFFF) & 0xFFFF0000);
}

/* A quantised entry is *widened*: its runs come to share a scale. No element of a run is larger
 * than its reach. A key's size is the greatest length that its runs' reaches allow, and a value's
 * is its greatest reach. That size becomes KEY_LENGTH. */
static inline float side_code_reach(const tile_side *side) {
    return (float)(1 << (side->bits - 1));
}
