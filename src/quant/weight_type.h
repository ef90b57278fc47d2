/* weight_type.h: the encodings of a row of weights, as GGUF files hold them. */
#pragma once
#include "base/common.h"
#include "base/str.h"

/* The values are GGUF's type ids. */
typedef enum {
    WEIGHT_F32 = 0,
    WEIGHT_F16 = 1,
    WEIGHT_Q4_0 = 2,
    WEIGHT_Q4_1 = 3,
    WEIGHT_Q5_0 = 6,
    WEIGHT_Q5_1 = 7,
    WEIGHT_Q8_0 = 8,
    WEIGHT_Q2_K = 10,
    WEIGHT_Q3_K = 11,
    WEIGHT_Q4_K = 12,
    WEIGHT_Q5_K = 13,
    WEIGHT_Q6_K = 14,
    WEIGHT_IQ2_XXS = 16,
    WEIGHT_IQ2_XS = 17,
    WEIGHT_IQ3_XXS = 18,
    WEIGHT_IQ1_S = 19,
    WEIGHT_IQ4_NL = 20,
    WEIGHT_IQ3_S = 21,
    WEIGHT_IQ2_S = 22,
    WEIGHT_IQ4_XS = 23,
    WEIGHT_IQ1_M = 29,
    WEIGHT_BF16 = 30,
    WEIGHT_MXFP4 = 39,
    WEIGHT_NVFP4 = 40,
    WEIGHT_Q1_0 = 41,
    WEIGHT_Q2_0 = 42,
    WEIGHT_F8_E4M3 = 43,
    WEIGHT_TYPE_LIMIT = 44,
} weight_type;

/* Blocks need no alignment, and `n_values` is a whole number of blocks. */
typedef struct {
    const char *name; /* "Q4_K" */
    size_t block_values;
    size_t block_bytes;
    void (*decode)(const void *blocks, float *values, size_t n_values);
    void (*encode)(const float *values, void *blocks,
                   size_t n_values); /* NULL if we only read the type */
} weight_format;

/* NULL for an id that we do not run. */
const weight_format *weight_format_of(weight_type type);
size_t weight_row_bytes(weight_type type, size_t n_values);
/* Whether no value is NaN or infinite. Much quicker than decoding them. */
bool weight_is_finite(weight_type type, const void *blocks, size_t n_values);
