/* delta_rule.h: one row of DeltaNet or Mamba-2 on a strip of a head's state, a lane for each value.
 */
#pragma once
#include "exec/cpu/simd/vector.h"

enum { DELTA_VECTORS = 4 };
typedef enum { RULE_SCAN, RULE_DELTA, RULE_DELTA_BY_CHANNEL } recurrence_rule;

/* A constant `n_vectors` of columns, from `column` on. */
static ALWAYS_INLINE void delta_columns(delta_row row, recurrence_rule rule, size_t n_vectors,
                                        size_t column, const float *from, float *to, float *out) {
    const bool by_channel = rule == RULE_DELTA_BY_CHANNEL;
    vf recalled[DELTA_VECTORS] = {{0}};
    for (size_t i = 0; rule != RULE_SCAN && i < row.key_width; i++) {
        const vf k = vf_splat(by_channel ? row.k[i] * row.decays[i] : row.k[i]);
        UNROLL
        for (size_t c = 0; c < n_vectors; c++) {
            const vf cell = vf_load(from + i * row.width + column + c * LANES);
            recalled[c] = vf_fma(cell, k, recalled[c]);
        }
    }
    vf deltas[DELTA_VECTORS];
    vf outputs[DELTA_VECTORS] = {{0}};
    UNROLL
    for (size_t c = 0; c < n_vectors; c++) {
        const vf v = vf_load(row.v + column + c * LANES);
        const vf decayed = by_channel ? recalled[c] : recalled[c] * row.decay;
        deltas[c] = (rule != RULE_SCAN ? v - decayed : v) * row.strength;
    }
    for (size_t i = 0; i < row.key_width; i++) {
        const vf k = vf_splat(row.k[i]);
        const vf q = vf_splat(row.q[i]);
        const float decay = by_channel ? row.decays[i] : row.decay;
        UNROLL
        for (size_t c = 0; c < n_vectors; c++) {
            const size_t index = i * row.width + column + c * LANES;
            const vf cell = vf_fma(deltas[c], k, vf_load(from + index) * decay);
            vf_store(to + index, cell);
            outputs[c] = vf_fma(cell, q, outputs[c]);
        }
    }
    UNROLL
    for (size_t c = 0; c < n_vectors; c++) {
        vf_store(out + column + c * LANES, outputs[c]);
    }
}

static ALWAYS_INLINE void delta_strip(const delta_row *row, recurrence_rule rule, const float *from,
                                      float *to, float *out) {
    size_t column = 0;
    for (; column + DELTA_VECTORS * LANES <= row->width; column += DELTA_VECTORS * LANES) {
        delta_columns(*row, rule, DELTA_VECTORS, column, from, to, out);
    }
    for (; column < row->width; column += LANES) {
        delta_columns(*row, rule, 1, column, from, to, out);
    }
}

static void delta_rule(const delta_row *row, const float *from, float *to, float *out) {
    if (row->decays != NULL) {
        delta_strip(row, RULE_DELTA_BY_CHANNEL, from, to, out);
    } else {
        delta_strip(row, RULE_DELTA, from, to, out);
    }
}

static void scan_rule(const delta_row *row, const float *from, float *to, float *out) {
    delta_strip(row, RULE_SCAN, from, to, out);
}
