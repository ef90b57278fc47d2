/* pair_kernels.h: the arithmetic of encoders, which multiply many rows at once: products of int16.
 *
 * A *block* of values is scaled to a bounded length and rounded, so that its dot product with
 * another is exact in 32 bits. That errs about as f16 does, and most CPUs multiply int16 twice as
 * fast as floats. A SIMD lane is an output, and takes a *pair* of neighbouring values at a time.
 * All tables come from pair_template.h, and give the same bits. */
#pragma once
#include "base/common.h"

enum {
    PAIR_LANES = 64, /* of a panel */
    PAIR_ROWS = 6,   /* that meet a panel together */
    /* A panel of so many values fits the first cache. It divides the usual widths. */
    PAIR_BLOCK_VALUES = 192,
    PAIR_KEYS = 96, /* of a tile of attention */
    PAIR_LENGTH = 32000,
    /* Attention's weights are up to 2^13, so a tile of them is up to 80,265 long. */
    PAIR_WEIGHT_BITS = 13,
    PAIR_VALUE_LENGTH = 26000,
};

typedef int16_t value_pair[2];

typedef enum { SUMS_START, SUMS_ADD, SUMS_RESCALE } sums_mode;

/* With p = (row . lane) * (the row's scale * the lane's), each sum becomes p, sum + p, or
 * sum * its lane's `keeps` + p. */
typedef struct {
    const value_pair *rows; /* [n_rows][n_pairs] */
    const float *row_scales;
    size_t n_rows;           /* a multiple of PAIR_ROWS */
    const value_pair *panel; /* [n_pairs][PAIR_LANES] */
    const float *lane_scales;
    size_t n_pairs;
    sums_mode mode;
    const float *keeps;
    float *sums;       /* [n_rows][PAIR_LANES] */
    const void *ahead; /* or NULL: as many bytes as a panel's, which are prefetched */
} pair_product;

/* The running softmax of a panel of queries. Scores are in bits, and so each factor is exact. */
typedef struct {
    float tops[PAIR_LANES];   /* an integer, and no score so far is above it */
    float totals[PAIR_LANES]; /* of the weights so far */
    /* What earlier tiles' sums, and the last tile's weights, are to be multiplied by. */
    float keeps[PAIR_LANES], scales[PAIR_LANES];
} pair_softmax;

typedef struct {
    /* Writes size_div_up(n, 2) pairs, of at most `length` before rounding. Returns their scale. */
    float (*round)(const float *values, size_t n, float length, value_pair *out);
    void (*multiply)(const pair_product *p);
    /* Turns scores [n_keys][PAIR_LANES] into a panel of weights, of PAIR_KEYS / 2 pairs. */
    void (*weigh)(const float *scores, size_t n_keys, pair_softmax *softmax, value_pair *weights);
} pair_kernels;

extern const pair_kernels pair_kernels_scalar, pair_kernels_avx2, pair_kernels_avx512,
    pair_kernels_neon;
