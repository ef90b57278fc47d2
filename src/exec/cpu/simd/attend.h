/* attend.h: queries against one tile of the cache: scores, running softmax, weighted values. */
#pragma once
#include "exec/cpu/simd/softmax.h"
#include "exec/cpu/simd/store_codes.h"
#include "exec/cpu/simd/widen.h"

static void attend(const tile_queries *q, const uint16_t *tile, const uint16_t *next_tile) {
    const tile_side *keys = &q->format->keys;
    const tile_side *values = &q->format->values;
    const pair_query *queries = q->queries;
    lookahead ahead = lookahead_over_tile(q, next_tile);
    _Alignas(CACHE_LINE_BYTES) tile_scores scores[MAX_TILE_QUERIES];
    _Alignas(CACHE_LINE_BYTES) pair_weights weights[MAX_TILE_QUERIES];
    _Alignas(CACHE_LINE_BYTES) float scales[TILE_KEYS];
    _Alignas(CACHE_LINE_BYTES) widening w;

    read_headers(*keys, SIDE_KEYS, tile, scales, &w);
    for (size_t square = 0; square < TILE_SQUARES; square++) {
        const column_job job = {
            .n_squares = keys->width / RUN_VALUES,
            .queries = {0, q->n_queries},
            .pairs = queries->pairs,
            .scale = &queries->scale,
            .query_bytes = pair_query_bytes(keys->width),
            .lane_scales = scales + square * RUN_VALUES,
            .sums = (float *)scores + square * RUN_VALUES,
            .sum_stride = TILE_KEYS,
            .overwrite = true,
        };
        multiply_side(keys, SIDE_KEYS, tile, &w, square, job, &ahead);
    }
    tile += side_tile_halves(keys);
    read_headers(*values, SIDE_VALUES, tile, scales, &w);
    weigh_tile(q, scores, scales, weights);
    for (size_t run = 0; run < values->width / RUN_VALUES; run++) {
        multiply_side(values, SIDE_VALUES, tile, &w, run, gathering(q, weights, NULL, run), &ahead);
    }
}
