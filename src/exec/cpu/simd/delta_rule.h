/* delta_rule.h: one row of Gated DeltaNet on a strip of a head's state, a lane for each value. */
#pragma once
#include "exec/cpu/simd/vector.h"

enum { DELTA_VECTORS = 4 };

/* A constant `n_vectors` of columns, from `column` on. */
static ALWAYS_INLINE void delta_columns(delta_row row, size_t n_vectors, size_t column,
                                        const float *from, float *to, float *out) {
    vf recalled[DELTA_VECTORS] = {{0}};
    for (size_t i = 0; i < row.key_width; i++) {
        UNROLL
        for (size_t c = 0; c < n_vectors; c++) {
            const vf cell = vf_load(from + i * row.width + column + c * LANES);
            recalled[c] = vf_fma(cell, vf_splat(row.k[i]), recalled[c]);
        }
    }
    vf deltas[DELTA_VECTORS];
    vf outputs[DELTA_VECTORS] = {{0}};
    UNROLL
    for (size_t c = 0; c < n_vectors; c++) {
        deltas[c] = (vf_load(row.v + column + c * LANES) - recalled[c] * row.decay) * row.strength;
    }
    for (size_t i = 0; i < row.key_width; i++) {
        const vf k = vf_splat(row.k[i]);
        const vf q = vf_splat(row.q[i]);
        UNROLL
        for (size_t c = 0; c < n_vectors; c++) {
            const size_t index = i * row.width + column + c * LANES;
            const vf cell = vf_fma(deltas[c], k, vf_load(from + index) * row.decay);
            vf_store(to + index, cell);
            outputs[c] = vf_fma(cell, q, outputs[c]);
        }
    }
    UNROLL
    for (size_t c = 0; c < n_vectors; c++) {
        vf_store(out + column + c * LANES, outputs[c]);
    }
}

static void delta_rule(const delta_row *row, const float *from, float *to, float *out) {
    size_t column = 0;
    for (; column + DELTA_VECTORS * LANES <= row->width; column += DELTA_VECTORS * LANES) {
        delta_columns(*row, DELTA_VECTORS, column, from, to, out);
    }
    for (; column < row->width; column += LANES) {
        delta_columns(*row, 1, column, from, to, out);
    }
}
