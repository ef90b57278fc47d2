/* integers.h: blocks of the types whose codes are bit planes or indices into tables, read as
 * the integers that they stand for. Decoders and scalar kernels both start from these. */
#pragma once
#include "quant/weight_type.h"

enum { INTEGER_BLOCK_VALUES = 256, INTEGER_BLOCK_GROUPS = 16, TABLE_VALUES = 16 };

/* x = (scale * sub_scales[group]) * values[i] - minimum * sub_mins[group]. */
typedef struct {
    float scale, minimum;
    size_t group_values;
    int32_t sub_scales[INTEGER_BLOCK_GROUPS];
    int8_t sub_mins[INTEGER_BLOCK_GROUPS];
    int8_t values[INTEGER_BLOCK_VALUES];
} integer_block;

/* What a nibble stands for. MXFP4's values are doubled, and its scale is halved to match. */
extern const int8_t MXFP4_VALUES[TABLE_VALUES], IQ4_VALUES[TABLE_VALUES];

void weight_integers_read(weight_type type, const uint8_t *block, integer_block *out);
