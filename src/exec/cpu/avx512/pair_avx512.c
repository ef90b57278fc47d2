/* pair_avx512.c: the kernels of encoders for AVX-512 with VNNI. */
#if defined(__x86_64__)
#include <immintrin.h>

#include "base/common.h"

enum { LANES = 16, TILE_VECTORS = 4 };
typedef float vf __attribute__((vector_size(4 * LANES)));
typedef uint32_t vu __attribute__((vector_size(4 * LANES)));
typedef __m512i pair_sum;

static ALWAYS_INLINE vf vf_fma(vf a, vf b, vf c) {
    return _mm512_fmadd_ps(a, b, c);
}

static ALWAYS_INLINE vf vf_max(vf a, vf b) {
    return _mm512_max_ps(a, b);
}

/* From an intrinsic, the compiler copies each sum to another register and back. */
static ALWAYS_INLINE pair_sum pair_add(pair_sum sum, vu a, vu b) {
    __asm__("vpdpwssd %2, %1, %0" : "+v"(sum) : "v"(a), "v"(b));
    return sum;
}

static ALWAYS_INLINE vf pair_total(pair_sum sum) {
    return _mm512_cvtepi32_ps(sum);
}

#define PAIR_TABLE pair_kernels_avx512
#include "exec/numerics/pair_template.h"
#endif
