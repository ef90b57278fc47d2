/* attend.h: the plain kernels of attention and of its cache, which define every result. */
#pragma once
#include "exec/numerics/elements.h"

static void hadamard(float *values, size_t n) {
    const size_t order = hadamard_order(n);
    const float factor = hadamard_factor(order);
    for (float *group = values; group < values + n; group += SUM_LANES) {
        float sums[SUM_LANES] = {0};
        for (unsigned i = 0; i < SUM_LANES; i++) {
            for (unsigned j = 0; j < SUM_LANES; j++) {
                sums[j] = fmaf(group[i], __builtin_parity(i & j) ? -factor : factor, sums[j]);
            }
        }
        memcpy(group, sums, sizeof sums);
    }
    for (size_t gap = SUM_LANES; gap < order; gap *= 2) {
        for (size_t i = 0; i < n; i++) {
            if ((i & gap) == 0) {
                const float first = values[i];
                values[i] = first + values[i + gap];
                values[i + gap] = first - values[i + gap];
            }
        }
    }
}

static void try_grids(const code_grids *grids, const float *values, grid_sums *out) {
    memset(out, 0, sizeof *out);
    for (size_t g = 0; g < N_GRIDS; g++) {
        for (size_t i = 0; i < RUN_VALUES; i++) {
            const float exact =
                fmaf(values[i] - grids->origin, grids->factors[g], grids->shifts[g]);
            const float clamped = fminf(fmaxf(exact, grids->lowest), -grids->lowest - 1);
            const float code = clamped + ROUNDING_BIAS - ROUNDING_BIAS;
            const float residual = exact - code;
            out->codes[g] += code;
            out->residuals[g] += residual;
            out->squared_codes[g] = fmaf(code, code, out->squared_codes[g]);
            out->products[g] = fmaf(code, residual, out->products[g]);
            out->squared_residuals[g] = fmaf(residual, residual, out->squared_residuals[g]);
        }
    }
}

static float side_float(const tile_side *side, uint16_t half) {
    return side->type == CACHE_F16 ? fp_from_f16(half) : fp_from_bf16(half);
}

static float score_floats(const tile_side *side, const float *query, const uint16_t *keys,
                          size_t key) {
    float score = 0;
    for (size_t d = 0; d < side->width; d++) {
        score = fmaf(side_float(side, keys[d * TILE_KEYS + key]), query[d], score);
    }
    return score;
}

static float score_codes(const tile_side *side, const query_run *query, const uint16_t *keys,
                         size_t key) {
    float score = 0;
    for (size_t r = 0; r < side->width / RUN_VALUES; r++) {
        const uint16_t *run = keys + r * side_run_halves(side);
        const uint16_t *square = run + side_square_offset(side, key / RUN_VALUES);
        int32_t dot = 0;
        for (size_t i = 0; i < RUN_VALUES; i++) {
            dot += square_code(side->bits, square, key % RUN_VALUES, i) *
                   query[r].pairs[i % RUN_PAIRS][i / RUN_PAIRS];
        }
        score = fmaf((float)dot, fp_from_f16(run[key]) * query[r].scale, score);
        if (side->has_centre) {
            score = fmaf(fp_from_f16(run[TILE_KEYS + key]), query[r].sum, score);
        }
    }
    return score;
}

/* A key of weight zero counts as all zeros, whatever the tile holds there. */
static float weighed_header(const uint16_t *header, const float *weights, size_t key) {
    return weights[key] != 0 ? fp_from_f16(header[key]) : 0.0f;
}

/* Weights times scales are rounded to int16, with one scale for the tile. */
static void gather_codes(const tile_side *side, const float weights[TILE_KEYS],
                         const uint16_t *values, float *output) {
    const uint16_t *end = values + side_halves(side);
    uint32_t peak_bits = 0;
    for (const uint16_t *run = values; run < end; run += side_run_halves(side)) {
        for (size_t key = 0; key < TILE_KEYS; key++) {
            const uint32_t bits =
                fp_to_bits(weights[key] * weighed_header(run, weights, key)) & 0x7FFFFFFF;
            peak_bits = bits > peak_bits ? bits : peak_bits;
        }
    }
    const float factor = pair_factor(fp_from_bits(peak_bits));
    for (const uint16_t *run = values; run < end; run += side_run_halves(side)) {
        int32_t dots[RUN_VALUES] = {0};
        float centres[SUM_LANES] = {0};
        for (size_t key = 0; key < TILE_KEYS; key++) {
            const uint16_t *square = run + side_square_offset(side, key / RUN_VALUES);
            const int16_t weight = (int16_t)fp_to_bits(
                fmaf(weights[key] * factor, weighed_header(run, weights, key), ROUNDING_BIAS));
            for (size_t d = 0; d < RUN_VALUES; d++) {
                dots[d] += weight * square_code(side->bits, square, d, key % RUN_VALUES);
            }
            if (side->has_centre) {
                float *sum = &centres[key % SUM_LANES];
                *sum = fmaf(weights[key], weighed_header(run + TILE_KEYS, weights, key), *sum);
            }
        }
        const float centre = lanes_sum(centres);
        for (size_t d = 0; d < RUN_VALUES; d++, output++) {
            *output = fmaf((float)dots[d], pair_scale(fp_from_bits(peak_bits)), *output + centre);
        }
    }
}

/* Turns the scores that a query sees into weights, fading what it has gathered if its top score
 * rises. */
static void weigh(const tile_queries *q, size_t index, float scores[TILE_KEYS]) {
    const size_t width = q->format->values.width;
    softmax_state *state = &q->states[index];
    float top_score = state->top_score;
    for (size_t key = q->begins[index]; key < q->ends[index]; key++) {
        top_score = scores[key] > top_score ? scores[key] : top_score;
    }
    if (top_score > state->top_score) {
        const float fade = element_exp(state->top_score - top_score);
        for (size_t lane = 0; lane < SUM_LANES; lane++) {
            state->weights[lane] *= fade;
        }
        for (size_t d = 0; d < width; d++) {
            q->outputs[index * width + d] *= fade;
        }
        state->top_score = top_score;
    }
    for (size_t key = q->begins[index]; key < q->ends[index]; key++) {
        scores[key] = element_exp(scores[key] - state->top_score);
        state->weights[key % SUM_LANES] += scores[key];
    }
}

static void attend_one(const tile_queries *q, size_t index, const uint16_t *tile) {
    const tile_side *keys = &q->format->keys;
    const tile_side *side = &q->format->values;
    const size_t begin = q->begins[index];
    const size_t end = q->ends[index];
    float *output = q->outputs + index * side->width;

    float weights[TILE_KEYS] = {0};
    for (size_t key = begin; key < end; key++) {
        const query_run *runs = q->queries;
        const float *floats = q->queries;
        weights[key] = side_is_quantised(keys)
                           ? score_codes(keys, runs + index * keys->width / RUN_VALUES, tile, key)
                           : score_floats(keys, floats + index * keys->width, tile, key);
    }
    weigh(q, index, weights);
    const uint16_t *values = tile + side_halves(keys);
    if (side_is_quantised(side)) {
        gather_codes(side, weights, values, output);
        return;
    }
    for (size_t key = begin; key < end; key++) {
        for (size_t d = 0; d < side->width; d++) {
            output[d] =
                fmaf(side_float(side, values[key * side->width + d]), weights[key], output[d]);
        }
    }
}

static void attend(const tile_queries *q, const uint16_t *tile, const uint16_t *next_tile) {
    (void)next_tile;
    for (size_t index = 0; index < q->n_queries; index++) {
        attend_one(q, index, tile);
    }
}
