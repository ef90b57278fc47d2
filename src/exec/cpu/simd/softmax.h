/* softmax.h: a tile's scores become weights, which are rounded to meet its values. */
#pragma once
#include "exec/cpu/simd/pair_product.h"

enum { TESTED_QUERIES = 8 };

static ALWAYS_INLINE void scale_vectors(float *values, size_t n, vf factor) {
    for (size_t i = 0; i < n; i += LANES) {
        vf_store(values + i, vf_load(values + i) * factor);
    }
}

/* element_weight in each lane. */
static ALWAYS_INLINE vf vf_weight(vf x) {
    x = vf_max(vf_splat(LOWEST_SCORE), x);
    const vf biased = vf_fma(x, vf_splat(EXP_LOG2_E), vf_splat(EXPONENT_BIAS));
    const vf r = vf_fma(x, vf_splat(EXP_LOG2_E), EXPONENT_BIAS - biased);
    vf sum = vf_splat(WEIGHT_SERIES[0]);
    UNROLL
    for (size_t i = 1; i < COUNT_OF(WEIGHT_SERIES); i++) {
        sum = vf_fma(sum, r, vf_splat(WEIGHT_SERIES[i]));
    }
    return sum * (vf)((vu)biased << 23);
}

/* lanes_sum, of vectors. */
static ALWAYS_INLINE float vectors_sum(const vf vectors[SUM_VECTORS]) {
    typedef float quarter __attribute__((vector_size(16)));
    quarter parts[4];
    memcpy(parts, vectors, sizeof parts);
    const quarter sums = (parts[0] + parts[2]) + (parts[1] + parts[3]);
    return (sums[0] + sums[2]) + (sums[1] + sums[3]);
}

/* Which keys of vector `v` lie in [begin, end). */
static ALWAYS_INLINE vi keys_within(size_t v, size_t begin, size_t end) {
    static const int32_t numbers[SUM_LANES] = {0, 1, 2,  3,  4,  5,  6,  7,
                                               8, 9, 10, 11, 12, 13, 14, 15};
    const vi keys = vi_load(numbers) + (int32_t)(v * LANES);
    return (keys >= (int32_t)begin) & (keys < (int32_t)end);
}

/* In each lane, the greatest of `top_score` and of the scores in [begin, end). */
static ALWAYS_INLINE vf tops_within(const float *scores, size_t begin, size_t end, bool is_whole,
                                    float top_score) {
    const vf least = vf_splat(top_score);
    vf tops = least;
    UNROLL
    for (size_t v = 0; v < KEY_VECTORS; v++) {
        const vi seen = is_whole ? ~(vi){0} : keys_within(v, begin, end);
        tops = vf_max((vf)((vi_load(scores + v * LANES) & seen) | ((vi)least & ~seen)), tops);
    }
    return tops;
}

/* Fades what a query has gathered, if one of its scores is far enough above the top. */
static void raise_top(const tile_queries *q, size_t index, const float *scores) {
    softmax_state *state = &q->states[index];
    const size_t width = q->format->values.width;
    const float top_score = vf_reduce_max(
        tops_within(scores, q->begins[index], q->ends[index], false, state->top_score));
    if (top_score > state->top_score + TOP_SLACK) {
        const vf fade = vf_exp(vf_splat(state->top_score - top_score));
        scale_vectors(state->weights, SUM_LANES, fade);
        scale_vectors(q->outputs + index * width, width, fade);
        state->top_score = top_score;
    }
}

/* One test clears a few queries at once. Scores that they do not see can only make it fail. */
static ALWAYS_INLINE void raise_tops(const tile_queries *q, tile_scores *scores) {
    for (size_t first = 0; first < q->n_queries; first += TESTED_QUERIES) {
        const size_t end = size_min(first + TESTED_QUERIES, q->n_queries);
        vi rises = {0};
        for (size_t i = first; i < end; i++) {
            const float most = q->states[i].top_score + TOP_SLACK;
            rises -= tops_within(scores[i], 0, TILE_KEYS, true, most) > most;
        }
        if (vi_reduce_max(rises) > 0) {
            for (size_t i = first; i < end; i++) {
                raise_top(q, i, scores[i]);
            }
        }
    }
}

/* Replaces a query's scores with its weights times `scales`, and gives the sums of those. A key
 * that it does not see may be a NaN, and is masked. */
static ALWAYS_INLINE void weigh(float *restrict scores, const float *restrict scales, size_t begin,
                                size_t end, bool is_whole, softmax_state *restrict state,
                                vf out[restrict SUM_VECTORS]) {
    const vf top = vf_splat(state->top_score);
    UNROLL
    for (size_t s = 0; s < SUM_VECTORS; s++) {
        vf totals = vf_load(state->weights + s * LANES);
        vf sums = {0};
        UNROLL
        for (size_t v = s; v < KEY_VECTORS; v += SUM_VECTORS) {
            const vi seen = is_whole ? ~(vi){0} : keys_within(v, begin, end);
            const vf weights = (vf)((vi)vf_weight(vf_load(scores + v * LANES) - top) & seen);
            const vf scaled = (vf)((vi)(weights * vf_load(scales + v * LANES)) & seen);
            vf_store(scores + v * LANES, scaled);
            totals += weights;
            sums = v == s ? scaled : sums + scaled;
        }
        vf_store(state->weights + s * LANES, totals);
        out[s] = sums;
    }
}

/* A stage at a time, so that no query waits for its own reductions and division. */
static void weigh_tile(const tile_queries *q, tile_scores *scores, const float *scales,
                       pair_weights *out) {
    const size_t n = q->n_queries;
    vf sums[MAX_TILE_QUERIES][SUM_VECTORS];
    float factors[MAX_TILE_QUERIES];
    raise_tops(q, scores);
    if (q->begins[n - 1] == 0 && q->ends[0] == TILE_KEYS) {
        for (size_t i = 0; i < n; i++) {
            weigh(scores[i], scales, 0, TILE_KEYS, true, &q->states[i], sums[i]);
        }
    } else {
        for (size_t i = 0; i < n; i++) {
            weigh(scores[i], scales, q->begins[i], q->ends[i], false, &q->states[i], sums[i]);
        }
    }
    for (size_t i = 0; i < n; i++) {
        const float sum = vectors_sum(sums[i]);
        factors[i] = pair_factor(sum);
        out[i].scale = pair_scale(sum);
    }
    for (size_t i = 0; i < n; i++) {
        UNROLL
        for (size_t square = 0; square < TILE_SQUARES; square++) {
            store_pairs(scores[i] + square * RUN_VALUES, factors[i], out[i].pairs[square]);
        }
    }
}

/* The job that adds a run of values to each query's outputs. */
static ALWAYS_INLINE column_job gathering(const tile_queries *q, const pair_weights *weights,
                                          const uint16_t *squares, size_t run) {
    return (column_job){
        .squares = squares,
        .n_squares = TILE_SQUARES,
        .queries = {0, q->n_queries},
        .pairs = weights->pairs,
        .scale = &weights->scale,
        .query_bytes = sizeof *weights,
        .sums = q->outputs + run * RUN_VALUES,
        .sum_stride = q->format->values.width,
    };
}
