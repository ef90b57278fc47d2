/* attend_latent.h: the plain kernels of attention over a latent tile, which define every result.
 * Integer sums wrap, so that a damaged entry gives the same wrong result everywhere. */
#pragma once
#include "exec/numerics/attend.h"
#include "exec/numerics/latent_tile.h"

static int32_t latent_code(const tile_format *format, const uint16_t *tile, size_t key, size_t d) {
    const size_t bits = format->keys.bits;
    const size_t offset = latent_square_offset(bits, format->keys.width / RUN_VALUES,
                                               key / RUN_VALUES, d / RUN_VALUES);
    return square_code(bits, tile + LATENT_CODES_OFFSET + offset, key % RUN_VALUES, d % RUN_VALUES);
}

static float latent_key_scale(const uint16_t *tile, size_t part, size_t key) {
    float scale = 0;
    memcpy(&scale, tile + 2 * (part * TILE_KEYS + key), sizeof scale);
    return scale;
}

static float score_latent(const tile_format *format, const latent_query *query,
                          const uint16_t *tile, size_t key) {
    float score = 0;
    for (size_t part = 0; part < LATENT_PARTS; part++) {
        const ledger_range runs = latent_part_runs(format, part);
        uint32_t dot = 0;
        for (size_t d = runs.begin * RUN_VALUES; d < runs.end * RUN_VALUES; d++) {
            dot += (uint32_t)(latent_code(format, tile, key, d) *
                              query->pairs[d / RUN_VALUES][d % RUN_PAIRS][d / RUN_PAIRS % 2]);
        }
        score = fmaf((float)(int32_t)dot, latent_key_scale(tile, part, key) * query->scales[part],
                     score);
    }
    return score;
}

static void gather_latent(const tile_format *format, const int16_t weights[TILE_KEYS], float scale,
                          const uint16_t *tile, float *output) {
    uint32_t dots[MAX_HEAD_WIDTH] = {0};
    for (size_t key = 0; key < TILE_KEYS; key++) {
        for (size_t d = 0; weights[key] != 0 && d < format->latent_width; d++) {
            dots[d] += (uint32_t)(weights[key] * latent_code(format, tile, key, d));
        }
    }
    for (size_t d = 0; d < format->latent_width; d++) {
        output[d] = fmaf((float)(int32_t)dots[d], scale, output[d]);
    }
}

static void attend_latent(const tile_queries *q, const uint16_t *tile, const uint16_t *next_tile) {
    (void)next_tile;
    for (size_t index = 0; index < q->n_queries; index++) {
        const void *query = (const uint8_t *)q->queries + index * latent_query_bytes(q->format);
        float scores[TILE_KEYS];
        float scales[TILE_KEYS];
        for (size_t key = q->begins[index]; key < q->ends[index]; key++) {
            scores[key] = score_latent(q->format, query, tile, key);
            scales[key] = latent_key_scale(tile, 0, key);
        }
        int16_t weights[TILE_KEYS];
        const float scale = weigh(q, index, scores, scales, weights);
        gather_latent(q->format, weights, scale, tile,
                      q->outputs + index * q->format->latent_width);
    }
}
