/* weight_type.c: the table of GGUF's weight types. */
#include "quant/weight_type.h"

#include "quant/codecs.h"

#define FORMAT_ROW(name, ...) [WEIGHT_##name] = &WEIGHT_FORMAT_##name,
static const weight_format *const FORMATS[WEIGHT_TYPE_LIMIT] = {
    [WEIGHT_F32] = &WEIGHT_FORMAT_F32,   [WEIGHT_F16] = &WEIGHT_FORMAT_F16,
    [WEIGHT_BF16] = &WEIGHT_FORMAT_BF16, [WEIGHT_Q4_0] = &WEIGHT_FORMAT_Q4_0,
    [WEIGHT_Q4_1] = &WEIGHT_FORMAT_Q4_1, [WEIGHT_Q5_0] = &WEIGHT_FORMAT_Q5_0,
    [WEIGHT_Q5_1] = &WEIGHT_FORMAT_Q5_1, [WEIGHT_Q8_0] = &WEIGHT_FORMAT_Q8_0,
    [WEIGHT_Q4_K] = &WEIGHT_FORMAT_Q4_K, [WEIGHT_Q5_K] = &WEIGHT_FORMAT_Q5_K,
    [WEIGHT_Q6_K] = &WEIGHT_FORMAT_Q6_K, [WEIGHT_F8_E4M3] = &WEIGHT_FORMAT_F8_E4M3,
    WEIGHT_INTEGER_TYPES(FORMAT_ROW)};

const weight_format *weight_format_of(weight_type type) {
    return (uint32_t)type < WEIGHT_TYPE_LIMIT ? FORMATS[type] : NULL;
}

size_t weight_row_bytes(weight_type type, size_t n_values) {
    const weight_format *format = weight_format_of(type);
    ASSERT(format != NULL && n_values % format->block_values == 0);
    return n_values / format->block_values * format->block_bytes;
}
