/* pair_neon.c: the kernels of encoders for NEON. A pair's two products are summed apart, in
 * neighbouring lanes, until the end. */
#if defined(__aarch64__)
#include <arm_neon.h>

#include "base/common.h"

enum { LANES = 4, TILE_VECTORS = 2 };
typedef float vf __attribute__((vector_size(4 * LANES)));
typedef uint32_t vu __attribute__((vector_size(4 * LANES)));
typedef struct {
    int32x4_t low, high;
} pair_sum;

static ALWAYS_INLINE vf vf_fma(vf a, vf b, vf c) {
    return vfmaq_f32(c, a, b);
}

static ALWAYS_INLINE vf vf_max(vf a, vf b) {
    return vbslq_f32(vcgtq_f32(a, b), a, b);
}

static ALWAYS_INLINE pair_sum pair_add(pair_sum sum, vu a, vu b) {
    const int16x8_t x = (int16x8_t)a;
    const int16x8_t y = (int16x8_t)b;
    return (pair_sum){vmlal_s16(sum.low, vget_low_s16(x), vget_low_s16(y)),
                      vmlal_high_s16(sum.high, x, y)};
}

static ALWAYS_INLINE vf pair_total(pair_sum sum) {
    return vcvtq_f32_s32(vpaddq_s32(sum.low, sum.high));
}

#define PAIR_TABLE pair_kernels_neon
#include "exec/numerics/pair_template.h"
#endif
