/* attend.h: queries against one tile of the cache: scores, running softmax, weighted values. */
#pragma once
#include "exec/cpu/simd/attend_codes.h"
#include "exec/cpu/simd/float_product.h"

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
    float_job alone = keys_between(*job, begin, end);
    alone.overwrite = false;
    /* Each call sees a constant type. */
    if (begin < end && job->type == WEIGHT_F16) {
        alone.type = WEIGHT_F16;
        float_strip(alone, 1, query, job->sum_stride, MAX_FLOAT_VECTORS, &(lookahead){0});
    } else if (begin < end) {
        alone.type = WEIGHT_BF16;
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

static ALWAYS_INLINE void score_floats(weight_type type, const tile_queries *q,
                                       const uint16_t *keys, tile_scores *scores,
                                       lookahead *ahead) {
    const float_job scoring = {
        .type = type,
        .weights = keys,
        .weight_stride = TILE_KEYS,
        .inputs = q->queries,
        .input_stride = q->format->keys.width,
        .n_inputs = q->format->keys.width,
        .sums = (float *)scores,
        .sum_stride = TILE_KEYS,
        .overwrite = true,
    };
#define SCORE(n, first) float_strip(scoring, n, first, TILE_KEYS, MAX_FLOAT_VECTORS, ahead)
    FOR_ROW_TILES(ATTEND_QUERIES, q->n_queries, SCORE);
#undef SCORE
}

static ALWAYS_INLINE void gather_floats(weight_type type, const tile_queries *q,
                                        const uint16_t *values, tile_scores *weights,
                                        lookahead *ahead) {
    const float_job gathering = {
        .type = type,
        .weights = values,
        .weight_stride = q->format->values.width,
        .inputs = (const float *)weights,
        .input_stride = TILE_KEYS,
        .sums = q->outputs,
        .sum_stride = q->format->values.width,
    };
#define GATHER(n, first) gather_values(gathering, n, first, q, ahead)
    FOR_ROW_TILES(ATTEND_QUERIES, q->n_queries, GATHER);
#undef GATHER
}

/* A pass over one side of a tile: keys to scores, or weights and values to outputs. */
typedef void side_pass(const tile_queries *q, const uint16_t *side, tile_scores *scores,
                       lookahead *ahead);

/* The lookahead is copied so that it stays in registers. */
#define DEFINE_PASS(name, body, constant)                                                          \
    static void name(const tile_queries *q, const uint16_t *side, tile_scores *scores,             \
                     lookahead *ahead) {                                                           \
        lookahead own = *ahead;                                                                    \
        body(constant, q, side, scores, &own);                                                     \
        *ahead = own;                                                                              \
    }
#define DEFINE_PASSES(name, form, constant)                                                        \
    DEFINE_PASS(score_##name, score_##form, constant)                                              \
    DEFINE_PASS(gather_##name, gather_##form, constant)
DEFINE_PASSES(f16, floats, WEIGHT_F16)
DEFINE_PASSES(bf16, floats, WEIGHT_BF16)
DEFINE_PASSES(q8, codes, 8)
DEFINE_PASSES(q5, codes, 5)
DEFINE_PASSES(q4, codes, 4)

static const struct {
    side_pass *score, *gather;
} side_passes[CACHE_TYPE_COUNT] = {
    [CACHE_F16] = {score_f16, gather_f16}, [CACHE_BF16] = {score_bf16, gather_bf16},
    [CACHE_Q8_0] = {score_q8, gather_q8},  [CACHE_Q5_0] = {score_q5, gather_q5},
    [CACHE_Q5_1] = {score_q5, gather_q5},  [CACHE_Q4_0] = {score_q4, gather_q4},
    [CACHE_Q4_1] = {score_q4, gather_q4},
};

static ALWAYS_INLINE size_t side_advance_count(const tile_side *side, size_t n_queries) {
    const size_t tile_outputs = LANES * float_tile_vectors(size_min(n_queries, ATTEND_QUERIES));
    return side_is_quantised(side)
               ? code_advance_count(side)
               : size_div_up(side_halves(side), tile_outputs * INPUTS_PER_ADVANCE);
}

static void attend(const tile_queries *q, const uint16_t *tile, const uint16_t *next_tile) {
    const tile_side *keys = &q->format->keys;
    const tile_side *values = &q->format->values;
    const size_t n_advances =
        row_tile_count(ATTEND_QUERIES, q->n_queries) *
        (side_advance_count(keys, q->n_queries) + side_advance_count(values, q->n_queries));
    lookahead ahead = lookahead_over((uintptr_t)next_tile,
                                     next_tile != NULL ? tile_bytes(q->format) : 0, n_advances);
    _Alignas(CACHE_LINE_BYTES) tile_scores scores[MAX_TILE_QUERIES];

    side_passes[keys->type].score(q, tile, scores, &ahead);
    for (size_t i = 0; i < q->n_queries; i++) {
        weigh(scores[i], q->begins[i], q->ends[i], &q->states[i], q->outputs + i * values->width,
              values->width);
    }
    side_passes[values->type].gather(q, tile + side_halves(keys), scores, &ahead);
}
