/* float_product.h: float weights times float inputs. Matrices and attention share the one loop. */
#pragma once
#include "exec/cpu/simd/vector.h"

enum { INPUTS_PER_ADVANCE = 16, MAX_FLOAT_ROWS = 8, MAX_FLOAT_VECTORS = 4 };

/* sums[row][output] += inputs[row][i] * weights[i][output], for each i in order.
 * Strides count values. */
typedef struct {
    weight_type type;
    const void *weights;
    size_t weight_stride;
    const float *inputs;
    size_t input_stride;
    size_t n_inputs;
    float *sums;
    size_t sum_stride;
    bool overwrite; /* the sums start at zero */
} float_job;

static ALWAYS_INLINE vf load_weights(weight_type type, const void *weights, size_t index) {
    if (type == WEIGHT_F32) {
        return vf_load((const float *)weights + index);
    }
    if (type == WEIGHT_F8_E4M3) {
        const vu bytes = vu_load_bytes((const uint8_t *)weights + index);
        return (vf)((vu)vf_e4m3_magnitude(bytes) | (bytes << 24 & 0x80000000));
    }
    const uint16_t *halves = (const uint16_t *)weights + index;
    return type == WEIGHT_F16 ? vf_load_f16(halves) : vf_load_bf16(halves);
}

/* A constant `n_rows` from `row` on, and a constant `n_vectors` of outputs from `output` on. */
static ALWAYS_INLINE void float_tile(float_job job, size_t n_rows, size_t row, size_t n_vectors,
                                     size_t output, lookahead *ahead) {
    const float *inputs = job.inputs + row * job.input_stride;
    float *sums = job.sums + row * job.sum_stride + output;
    vf totals[MAX_FLOAT_ROWS * MAX_FLOAT_VECTORS];
    UNROLL
    for (size_t r = 0; r < n_rows; r++) {
        UNROLL
        for (size_t c = 0; c < n_vectors; c++) {
            totals[r * n_vectors + c] =
                job.overwrite ? (vf){0} : vf_load(sums + r * job.sum_stride + c * LANES);
        }
    }
    for (size_t i = 0; i < job.n_inputs; i++) {
        if (i % INPUTS_PER_ADVANCE == 0) {
            lookahead_advance(ahead);
        }
        /* Only the fewer of rows and vectors have room to wait in registers. */
        const bool by_rows = n_rows > n_vectors;
        UNROLL
        for (size_t outer = 0; outer < size_max(n_rows, n_vectors); outer++) {
            UNROLL
            for (size_t inner = 0; inner < size_min(n_rows, n_vectors); inner++) {
                const size_t r = by_rows ? outer : inner;
                const size_t c = by_rows ? inner : outer;
                const vf weights =
                    load_weights(job.type, job.weights, i * job.weight_stride + output + c * LANES);
                vf *total = &totals[r * n_vectors + c];
                *total = vf_fma(weights, vf_splat(inputs[r * job.input_stride + i]), *total);
            }
        }
    }
    UNROLL
    for (size_t r = 0; r < n_rows; r++) {
        UNROLL
        for (size_t c = 0; c < n_vectors; c++) {
            vf_store(sums + r * job.sum_stride + c * LANES, totals[r * n_vectors + c]);
        }
    }
}

/* The widest tile of these rows whose sums fit in registers. */
static ALWAYS_INLINE size_t float_tile_vectors(size_t n_rows) {
    return n_rows * MAX_FLOAT_VECTORS <= FLOAT_SUM_VECTORS ? MAX_FLOAT_VECTORS : 2;
}

/* A constant `n_rows` from `row` on, and a whole number of vectors of outputs. */
static ALWAYS_INLINE void float_strip(float_job job, size_t n_rows, size_t row, size_t n_outputs,
                                      size_t most_vectors, lookahead *ahead) {
    const size_t n_vectors = size_min(most_vectors, float_tile_vectors(n_rows));
    size_t output = 0;
    for (; output + n_vectors * LANES <= n_outputs; output += n_vectors * LANES) {
        float_tile(job, n_rows, row, n_vectors, output, ahead);
    }
    for (; output < n_outputs; output += LANES) {
        float_tile(job, n_rows, row, 1, output, ahead);
    }
}

static ALWAYS_INLINE void float_product(weight_type type, const uint8_t *panel,
                                        const panel_inputs *inputs, float *sums) {
    const size_t n_rows = inputs->n_rows;
    const size_t chunk_bytes = CHUNK_VALUES * PANEL_WIDTH * panel_float_bytes(type);
    const size_t n_advances =
        row_tile_count(FLOAT_ROWS, n_rows) * CHUNK_VALUES / INPUTS_PER_ADVANCE;
    lookahead ahead = lookahead_over_panel(panel, chunk_bytes, n_advances, n_rows);
    for (size_t begin = 0; begin < inputs->n_values; begin += CHUNK_VALUES) {
        const float_job job = {
            .type = type,
            .weights = panel + begin / CHUNK_VALUES * chunk_bytes,
            .weight_stride = PANEL_WIDTH,
            .inputs = (const float *)inputs->chunks + begin * n_rows,
            .input_stride = CHUNK_VALUES,
            .n_inputs = size_min(CHUNK_VALUES, inputs->n_values - begin),
            .sums = sums,
            .sum_stride = PANEL_WIDTH,
            .overwrite = begin == 0,
        };
        lookahead_begin_chunk(&ahead, job.weights, chunk_bytes);
#define ADD_TILE(n, row) float_strip(job, n, row, PANEL_WIDTH, PANEL_VECTORS, &ahead)
        FOR_ROW_TILES(FLOAT_ROWS, n_rows, ADD_TILE);
#undef ADD_TILE
    }
}
