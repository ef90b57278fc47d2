/* attend.h: queries against one tile of the cache: scores, running softmax, weighted values. */
#pragma once
#include "cpu/simd/float_product.h"

enum { KEY_VECTORS = TILE_KEYS / LANES, SUM_VECTORS = SUM_LANES / LANES };

static ALWAYS_INLINE void scale_vectors(float *values, size_t n, vf factor) {
    for (size_t i = 0; i < n; i += LANES) {
        vf_store(values + i, vf_load(values + i) * factor);
    }
}

/* Turns one query's scores into weights, fading what it has gathered if its top score rises. */
static ALWAYS_INLINE void weigh(float scores[TILE_KEYS], size_t begin, size_t end,
                                softmax_state *state, float *output, size_t stride) {
    for (size_t key = 0; key < begin; key++) {
        scores[key] = -INFINITY;
    }
    for (size_t key = end; key < TILE_KEYS; key++) {
        scores[key] = -INFINITY;
    }
    vf tops = vf_splat(state->top_score);
    UNROLL
    for (size_t v = 0; v < KEY_VECTORS; v++) {
        tops = vf_max(vf_load(scores + v * LANES), tops);
    }
    const float top_score = vf_reduce_max(tops);
    if (top_score > state->top_score) {
        const vf fade = vf_exp(vf_splat(state->top_score - top_score));
        scale_vectors(state->weights, SUM_LANES, fade);
        scale_vectors(output, stride, fade);
        state->top_score = top_score;
    }
    UNROLL
    for (size_t v = 0; v < KEY_VECTORS; v++) {
        const vf weights = vf_exp(vf_load(scores + v * LANES) - top_score);
        float *totals = state->weights + v % SUM_VECTORS * LANES;
        vf_store(scores + v * LANES, weights);
        vf_store(totals, vf_load(totals) + weights);
    }
}

static ALWAYS_INLINE float_job keys_between(float_job job, size_t begin, size_t end) {
    job.weights = (const uint16_t *)job.weights + begin * job.weight_stride;
    job.inputs += begin;
    job.n_inputs = end - begin;
    return job;
}

static void gather_alone(const float_job *job, size_t query, size_t begin, size_t end) {
    if (begin < end) {
        float_job alone = keys_between(*job, begin, end);
        alone.type = WEIGHT_F16;
        alone.overwrite = false;
        float_strip(alone, 1, query, job->sum_stride, MAX_FLOAT_VECTORS, &(lookahead){0});
    }
}

/* A query never multiplies a value that it cannot see, not even by zero: it might be a NaN. So the
 * queries share only the keys that all of them see, and take the rest alone, in order. */
static ALWAYS_INLINE void gather_values(float_job job, size_t n_queries, size_t first,
                                        const tile_queries *q, lookahead *ahead) {
    const size_t last = first + n_queries - 1;
    const size_t begin = q->begins[last];
    const size_t end = size_max(begin, q->ends[first]);
    const float_job whole = job;
    for (size_t i = first; q->begins[i] < begin; i++) {
        gather_alone(&whole, i, q->begins[i], size_min(begin, q->ends[i]));
    }
    float_strip(keys_between(job, begin, end), n_queries, first, job.sum_stride, MAX_FLOAT_VECTORS,
                ahead);
    for (size_t i = first; q->ends[last] > end && i <= last; i++) {
        gather_alone(&whole, i, end, q->ends[i]);
    }
}

static void attend(const tile_queries *q, const uint16_t *tile, const uint16_t *next_tile) {
    const size_t stride = tile_value_stride(q->head_width);
    const size_t n_halves = tile_halves(q->head_width);
    const size_t tile_outputs = LANES * float_tile_vectors(size_min(q->n_queries, ATTEND_QUERIES));
    const size_t n_turns = row_tile_count(ATTEND_QUERIES, q->n_queries) *
                           size_div_up(n_halves, tile_outputs * FLOAT_TURN_INPUTS);
    lookahead ahead =
        lookahead_plan((uintptr_t)next_tile, next_tile != NULL ? 2 * n_halves : 0, n_turns);
    _Alignas(CACHE_LINE_BYTES) float scores[MAX_TILE_QUERIES][TILE_KEYS];

    const float_job scoring = {
        .type = WEIGHT_F16,
        .weights = tile,
        .weight_stride = TILE_KEYS,
        .inputs = q->queries,
        .input_stride = q->head_width,
        .n_inputs = q->head_width,
        .sums = (float *)scores,
        .sum_stride = TILE_KEYS,
        .overwrite = true,
    };
#define SCORE(n, first) float_strip(scoring, n, first, TILE_KEYS, MAX_FLOAT_VECTORS, &ahead)
    FOR_ROW_TILES(ATTEND_QUERIES, q->n_queries, SCORE);
#undef SCORE

    for (size_t i = 0; i < q->n_queries; i++) {
        weigh(scores[i], q->begins[i], q->ends[i], &q->states[i], q->outputs + i * stride, stride);
    }

    const float_job gathering = {
        .type = WEIGHT_F16,
        .weights = tile + q->head_width * TILE_KEYS,
        .weight_stride = stride,
        .inputs = (const float *)scores,
        .input_stride = TILE_KEYS,
        .sums = q->outputs,
        .sum_stride = stride,
    };
#define GATHER(n, first) gather_values(gathering, n, first, q, &ahead)
    FOR_ROW_TILES(ATTEND_QUERIES, q->n_queries, GATHER);
#undef GATHER
}
