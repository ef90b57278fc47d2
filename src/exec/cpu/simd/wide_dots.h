/* wide_dots.h: the primitives that are the same wherever a dot product of bytes gives an int32. */
#pragma once
#include "exec/cpu/simd/vector.h"

static ALWAYS_INLINE size_t dot_max_steps(size_t bits) {
    (void)bits;
    return RUN_STEPS;
}

static ALWAYS_INLINE bool dot_is_wide(size_t bits) {
    (void)bits;
    return true;
}

static ALWAYS_INLINE vi dot_add_scaled(size_t bits, vi total, vi partial, vi scale) {
    (void)bits;
    return total + partial * scale;
}

static ALWAYS_INLINE vi dot_scale_form(size_t bits, vi scale) {
    (void)bits;
    return scale;
}
