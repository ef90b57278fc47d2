/* fp8.h: folders whose matrices are F8_E4M3, with a scale for each tensor, row or block. A matrix
 * and its scales are two tensors, which come in any order and from any shards. */
#pragma once
#include "format/fp8_matrix.h"
#include "format/hf/safetensors.h"

typedef struct {
    bool is_on;
    size_t block_rows, block_columns;
    value index; /* from a matrix's name to its place in `matrices` */
    fp8_matrix **matrices;
    size_t capacity_matrices;
    bool has_plain_scales; /* named ".scale", which in other families are weights */
    bool has_fp4_experts;  /* whose exponents are not taken here */
} hf_fp8;

/* From `quantization_config`. It is off for any other method. */
hf_fp8 hf_fp8_create(arena *mem, value quantization);
/* Takes the entry if it holds scales, of weights or of activations. */
MUST_USE error_code hf_fp8_take_scales(hf_fp8 *f, arena *mem, const safetensors_entry *entry,
                                       bool *is_taken, error_info *err);
/* As safetensors_describe, but F8_E4M3 is described as the BF16 that it is read as. */
MUST_USE error_code hf_fp8_describe(hf_fp8 *f, arena *mem, const safetensors_entry *entry,
                                    stored_tensor *out, error_info *err);
/* Fails unless each matrix has scales that fit it. */
MUST_USE error_code hf_fp8_finish(const hf_fp8 *f, const char *path, error_info *err);
