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
    [WEIGHT_Q6_K] = &WEIGHT_FORMAT_Q6_K, WEIGHT_INTEGER_TYPES(FORMAT_ROW)};

/* Types that we do not run, so that an error can name them. */
static const char *const OTHER_NAMES[WEIGHT_TYPE_LIMIT] = {
    [9] = "Q8_1", [15] = "Q8_K",  [24] = "I8",    [25] = "I16",   [26] = "I32",  [27] = "I64",
    [28] = "F64", [34] = "TQ1_0", [35] = "TQ2_0", [40] = "NVFP4", [41] = "Q1_0",
};

const weight_format *weight_format_of(weight_type type) {
    return (uint32_t)type < WEIGHT_TYPE_LIMIT ? FORMATS[type] : NULL;
}

const char *weight_type_name(uint32_t id) {
    if (id >= WEIGHT_TYPE_LIMIT) {
        return NULL;
    }
    return FORMATS[id] != NULL ? FORMATS[id]->name : OTHER_NAMES[id];
}

size_t weight_row_bytes(weight_type type, size_t n_values) {
    const weight_format *format = weight_format_of(type);
    ASSERT(format != NULL && n_values % format->block_values == 0);
    return n_values / format->block_values * format->block_bytes;
}
