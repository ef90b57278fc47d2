/* attend_latent.h: the plain kernels of attention over a latent tile, which define every result.
 * Integer sums wrap, so that a damaged entry gives the same wrong result everywhere. */
#pragma once
#include "exec/numerics/attend.h"
#include "exec/numerics/latent_tile.h"

/* The largest magnitude; NaN if there is one. */
static float peak_of(const float *values, size_t n) {
    uint32_t peak = 0;
    for (size_t i = 0; i < n; i++) {
        const uint32_t bits = fp_to_bits(values[i]) & 0x7FFFFFFF;
        peak = bits > peak ? bits : peak;
    }
    return fp_from_bits(peak);
}

static int16_t rounded_half(float x, float factor) {
    return (int16_t)(factor > 0 ? fp_to_bits(fmaf(x, factor, ROUNDING_BIAS)) : 0);
}

static float round_pairs(const float *values, size_t n, float length, int16_t *pairs) {
    float lanes[SUM_LANES] = {0};
    const float size = sqrtf(lanes_finish(lanes, values, 0, n, 0.0f, true));
    const float factor = latent_factor(peak_of(values, n), size, length);
    for (size_t i = 0; i < n; i++) {
        const size_t within = i % RUN_VALUES;
        pairs[i - within + within % RUN_PAIRS * 2 + within / RUN_PAIRS] =
            rounded_half(values[i], factor);
    }
    return latent_scale(factor, size);
}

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

/* Weights times scales are rounded to int16, with one scale for the tile. A key of weight zero
 * counts as all zeros, whatever the tile holds there. */
static void gather_latent(const tile_format *format, const float weights[TILE_KEYS],
                          const uint16_t *tile, float *output) {
    float scaled[TILE_KEYS];
    float sums[SUM_LANES] = {0};
    for (size_t key = 0; key < TILE_KEYS; key++) {
        scaled[key] = weights[key] != 0 ? weights[key] * latent_key_scale(tile, 0, key) : 0.0f;
        sums[key % SUM_LANES] += scaled[key];
    }
    const float size = lanes_sum(sums);
    const float factor = latent_factor(peak_of(scaled, TILE_KEYS), size, QUERY_LENGTH);
    uint32_t dots[MAX_HEAD_WIDTH] = {0};
    for (size_t key = 0; key < TILE_KEYS; key++) {
        const int16_t weight = rounded_half(scaled[key], factor);
        for (size_t d = 0; weight != 0 && d < format->latent_width; d++) {
            dots[d] += (uint32_t)(weight * latent_code(format, tile, key, d));
        }
    }
    for (size_t d = 0; d < format->latent_width; d++) {
        output[d] = fmaf((float)(int32_t)dots[d], latent_scale(factor, size), output[d]);
    }
}

static void attend_latent(const tile_queries *q, const uint16_t *tile, const uint16_t *next_tile) {
    (void)next_tile;
    for (size_t index = 0; index < q->n_queries; index++) {
        const void *query = (const uint8_t *)q->queries + index * latent_query_bytes(q->format);
        float weights[TILE_KEYS] = {0};
        for (size_t key = q->begins[index]; key < q->ends[index]; key++) {
            weights[key] = score_latent(q->format, query, tile, key);
        }
        weigh(q, index, weights);
        gather_latent(q->format, weights, tile, q->outputs + index * q->format->latent_width);
    }
}
