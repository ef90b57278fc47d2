/* row_hash_avx2.c: xxHash's own header, built for AVX2. Its static library has no such code. */
#if defined(__x86_64__) && !defined(__clang__)
#pragma GCC target("avx2")
#endif
#include "format/row_hash.h"

#define XXH_INLINE_ALL
#include <xxhash.h>

tensor_hash row_hash_avx2(const void *bytes, size_t n_bytes) {
    const XXH128_hash_t result = XXH3_128bits(bytes, n_bytes);
#ifdef __AVX2__
    /* GCC leaves it out here, which halves the speed of the SSE code that follows. */
    _mm256_zeroupper();
#endif
    return (tensor_hash){result.low64, result.high64};
}
