/* row_hash.c: hashes a row, and then that with its index. */
#include "format/row_hash.h"

#include <xxhash.h>

static tensor_hash hash(const void *bytes, size_t n_bytes) {
#ifdef __x86_64__
    if (__builtin_cpu_supports("avx2")) {
        return row_hash_avx2(bytes, n_bytes);
    }
#endif
    const XXH128_hash_t result = XXH3_128bits(bytes, n_bytes);
    return (tensor_hash){result.low64, result.high64};
}

void row_hash_add(tensor_hash *sum, size_t index, const void *row, size_t row_bytes) {
    const tensor_hash content = hash(row, row_bytes);
    const uint64_t placed[] = {index, content.low, content.high};
    const tensor_hash result = hash(placed, sizeof placed);
    sum->low ^= result.low;
    sum->high ^= result.high;
}
