/* tile_rounding.h: floats to what tiles hold. */
#pragma once
#include "exec/numerics/kernels.h"

typedef struct {
    uint16_t header[2]; /* the scale and the centre, as f16 */
    int16_t codes[RUN_VALUES];
} rounded_run;

/* A head of the side's width. A run with a value that is not finite gets NaN for its scale. */
void tile_round_head(const kernels *k, const tile_side *side, const float *head, rounded_run *out);
void tile_round_bf16(const float *in, size_t n, uint16_t *out); /* n is a multiple of 8 */
