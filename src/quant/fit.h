/* fit.h: the search for a K-quant block's numbers, apart from how they are packed. */
#pragma once
#include "base/common.h"

enum { K_BLOCK_VALUES = 256, K_MAX_GROUPS = 16 };

/* x = (scale_unit * scales[group]) * code - offset_unit * offsets[group]. The units are halves. */
typedef struct {
    float scale_unit, offset_unit;
    int8_t scales[K_MAX_GROUPS];
    int8_t offsets[K_MAX_GROUPS];
    int8_t codes[K_BLOCK_VALUES];
} k_block;

/* 8 groups of 32; codes in [0, top_code], scales and offsets in [0, 63]. */
void weight_fit_affine(const float *values, int top_code, k_block *out);
/* 16 groups of 16; codes in [-32, 31], scales in [-128, 127], and no offsets. */
void weight_fit_symmetric(const float *values, k_block *out);
