/* attend.h: the plain kernel of attention over a tile, which defines every result.
 * Integer sums wrap, so that a damaged entry gives the same wrong result everywhere. */
#pragma once
#include "exec/numerics/pairs.h"
#include "exec/numerics/store_codes.h"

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
    return (int16_t)fp_to_bits(fmaf(x, factor, ROUNDING_BIAS));
}

static float round_pairs(const float *values, size_t n, float length, int16_t *pairs) {
    float lanes[SUM_LANES] = {0};
    const float size = sqrtf(lanes_finish(lanes, values, 0, n, 0.0f, true));
    const float scale = bounded_scale(peak_of(values, n), size, length);
    for (size_t i = 0; i < n; i++) {
        pairs[pair_place(i)] = (int16_t)(scale > 0 ? rounded_half(values[i], 1.0f / scale) : 0);
    }
    return scale;
}

static float header_of(const tile_side *side, const uint16_t *halves, size_t run, size_t offset) {
    const bool is_absent = offset >= TILE_KEYS && !side->has_centre;
    return is_absent ? 0.0f : fp_from_f16(halves[run * side_run_halves(side) + offset]);
}

static float entry_size(const tile_side *side, side_kind kind, const uint16_t *halves, size_t key) {
    const size_t n_runs = side->width / RUN_VALUES;
    float reaches[MAX_HEAD_RUNS];
    float squares = 0;
    for (size_t r = 0; r < n_runs; r++) {
        reaches[r] = fmaf(fabsf(header_of(side, halves, r, key)), side_code_reach(side),
                          fabsf(header_of(side, halves, r, TILE_KEYS + key)));
        squares = fmaf(reaches[r], reaches[r], squares);
    }
    return kind == SIDE_KEYS ? sqrtf(squares * RUN_VALUES) : peak_of(reaches, n_runs);
}

static int32_t side_code(size_t bits, side_kind kind, const uint16_t *square, size_t key,
                         size_t i) {
    return kind == SIDE_KEYS ? square_code(bits, square, key % RUN_VALUES, i)
                             : square_code(bits, square, i, key % RUN_VALUES);
}

/* One side of an entry as int16, in the order of its elements. Returns their scale. */
static float read_entry(const tile_side *side, side_kind kind, const uint16_t *halves, size_t key,
                        int16_t *out) {
    if (!side_is_quantised(side)) {
        for (size_t d = 0; d < side->width; d++) {
            const size_t offset = wide_square_offset(side, kind, key / RUN_VALUES, d / RUN_VALUES);
            out[d] = (int16_t)side_code(HALF_BITS, kind, halves + offset, key, d % RUN_VALUES);
        }
        return fp_from_bf16(halves[key]);
    }
    const float size = entry_size(side, kind, halves, key);
    const float factor = size > 0 ? KEY_LENGTH / size : 0.0f;
    for (size_t r = 0; r < side->width / RUN_VALUES; r++) {
        const uint16_t *square =
            halves + r * side_run_halves(side) + side_square_offset(side, key / RUN_VALUES);
        const int32_t ratio =
            rounded_half(header_of(side, halves, r, key), factor * side_code_reach(side));
        const int32_t centre = rounded_half(header_of(side, halves, r, TILE_KEYS + key), factor);
        for (size_t i = 0; i < RUN_VALUES; i++) {
            const int32_t product = side_code(side->bits, kind, square, key, i) * ratio;
            *out++ = (int16_t)((((product >> (side->bits - 2)) + 1) >> 1) + centre);
        }
    }
    return size * (1.0f / KEY_LENGTH);
}

/* Fades what a query has gathered, if one of its scores is far enough above the top. */
static void raise_top(const tile_queries *q, size_t index, const float scores[TILE_KEYS]) {
    const size_t width = q->format->values.width;
    softmax_state *state = &q->states[index];
    float top_score = state->top_score;
    for (size_t key = q->begins[index]; key < q->ends[index]; key++) {
        top_score = scores[key] > top_score ? scores[key] : top_score;
    }
    if (top_score > state->top_score + TOP_SLACK) {
        const float fade = element_exp(state->top_score - top_score);
        for (size_t lane = 0; lane < SUM_LANES; lane++) {
            state->weights[lane] *= fade;
        }
        for (size_t d = 0; d < width; d++) {
            q->outputs[index * width + d] *= fade;
        }
        state->top_score = top_score;
    }
}

/* Adds a query's weights to its softmax, and rounds their products with the values' scales. Returns
 * the scale of those. Keys that it does not see get zero, whatever the tile holds there. */
static float weigh(const tile_queries *q, size_t index, const float scores[TILE_KEYS],
                   const float scales[TILE_KEYS], int16_t out[TILE_KEYS]) {
    raise_top(q, index, scores);
    softmax_state *state = &q->states[index];
    float scaled[TILE_KEYS] = {0};
    float sums[SUM_LANES] = {0};
    for (size_t key = q->begins[index]; key < q->ends[index]; key++) {
        const float weight = element_weight(scores[key] - state->top_score);
        state->weights[key % SUM_LANES] += weight;
        scaled[key] = weight * scales[key];
        sums[key % SUM_LANES] += scaled[key];
    }
    const float sum = lanes_sum(sums);
    for (size_t key = 0; key < TILE_KEYS; key++) {
        out[key] = rounded_half(scaled[key], pair_factor(sum));
    }
    return pair_scale(sum);
}

/* The entries of one side that any query sees. */
typedef struct {
    float scales[TILE_KEYS];
    int16_t codes[TILE_KEYS][MAX_HEAD_WIDTH];
} read_side;

static void read_entries(const tile_queries *q, const tile_side *side, side_kind kind,
                         const uint16_t *halves, read_side *out) {
    for (size_t key = q->begins[0]; key < q->ends[q->n_queries - 1]; key++) {
        out->scales[key] = read_entry(side, kind, halves, key, out->codes[key]);
    }
}

static void score_entries(const tile_queries *q, size_t index, const read_side *keys,
                          float scores[TILE_KEYS]) {
    const size_t width = q->format->keys.width;
    const pair_query *query =
        (const pair_query *)((const uint8_t *)q->queries + index * pair_query_bytes(width));
    for (size_t key = q->begins[index]; key < q->ends[index]; key++) {
        uint32_t dot = 0;
        for (size_t d = 0; d < width; d++) {
            dot += (uint32_t)(keys->codes[key][d] *
                              query->pairs[d / RUN_VALUES][d % RUN_PAIRS][d / RUN_PAIRS % 2]);
        }
        scores[key] = fmaf((float)(int32_t)dot, keys->scales[key] * query->scale, 0.0f);
    }
}

static void gather_entries(const tile_queries *q, size_t index, const read_side *values,
                           const float scores[TILE_KEYS]) {
    const size_t width = q->format->values.width;
    int16_t weights[TILE_KEYS];
    const float scale = weigh(q, index, scores, values->scales, weights);
    uint32_t dots[MAX_HEAD_WIDTH] = {0};
    for (size_t key = q->begins[index]; key < q->ends[index]; key++) {
        for (size_t d = 0; d < width; d++) {
            dots[d] += (uint32_t)(weights[key] * values->codes[key][d]);
        }
    }
    float *output = q->outputs + index * width;
    for (size_t d = 0; d < width; d++) {
        output[d] = fmaf((float)(int32_t)dots[d], scale, output[d]);
    }
}

static void attend(const tile_queries *q, const uint16_t *tile, const uint16_t *next_tile) {
    (void)next_tile;
    read_side side;
    float scores[MAX_TILE_QUERIES][TILE_KEYS];
    read_entries(q, &q->format->keys, SIDE_KEYS, tile, &side);
    for (size_t index = 0; index < q->n_queries; index++) {
        score_entries(q, index, &side, scores[index]);
    }
    read_entries(q, &q->format->values, SIDE_VALUES, tile + side_tile_halves(&q->format->keys),
                 &side);
    for (size_t index = 0; index < q->n_queries; index++) {
        gather_entries(q, index, &side, scores[index]);
    }
}
