/* pair_scalar.c: the kernels of encoders one lane at a time, which defines their results. */
#include <math.h>

#include "base/common.h"

enum { LANES = 1, TILE_VECTORS = 1 };
typedef float vf __attribute__((vector_size(4)));
typedef uint32_t vu __attribute__((vector_size(4)));
typedef int64_t pair_sum;

static ALWAYS_INLINE vf vf_fma(vf a, vf b, vf c) {
    return (vf){fmaf(a[0], b[0], c[0])};
}

static ALWAYS_INLINE vf vf_max(vf a, vf b) {
    return a[0] > b[0] ? a : b;
}

static ALWAYS_INLINE pair_sum pair_add(pair_sum sum, vu a, vu b) {
    return sum + (pair_sum)(int16_t)a[0] * (int16_t)b[0] +
           (pair_sum)(int16_t)(a[0] >> 16) * (int16_t)(b[0] >> 16);
}

/* It is wider than the others' sums, so a test shows if one of those overflows. */
static ALWAYS_INLINE vf pair_total(pair_sum sum) {
    return (vf){(float)sum};
}

#define PAIR_TABLE pair_kernels_scalar
#include "exec/numerics/pair_template.h"
