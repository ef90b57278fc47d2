/* row_hash.h: what rows of weights add to their tensor's digest. docs/reference/saved-state.md
 * gives the hash; changing it would orphan every saved slot. */
#pragma once
#include "base/common.h"

typedef struct {
    uint64_t low, high;
} tensor_hash;

/* XORs the hash of row `index` into `sum`. */
void row_hash_add(tensor_hash *sum, size_t index, const void *row, size_t row_bytes);
/* XXH3-128 for processors with AVX2, where it is three times as fast as the library's. */
tensor_hash row_hash_avx2(const void *bytes, size_t n_bytes);
