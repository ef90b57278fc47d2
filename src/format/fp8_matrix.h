/* fp8_matrix.h: a folder's tensor of F8_E4M3 with its scales, read as the BF16 that it stands for.
 * Any thread. */
#pragma once
#include "format/model_store.h"

enum { FP8_DIMS = 3 };

/* Dimensions are columns, rows and experts. */
struct fp8_matrix {
    stored_tensor values, scales; /* each without a source until it has been seen */
    size_t block[FP8_DIMS];       /* the values that share a scale */
};

/* As if a tensor of BF16 began where the values do. It never allocates. */
MUST_USE error_code fp8_matrix_read(const fp8_matrix *m, uint64_t offset_bytes, void *out,
                                    size_t n_bytes, error_info *err);
