/* attend_list.h: the plain kernels of attention over a list of entries, which define every result.
 */
#pragma once
#include "exec/numerics/elements.h"
#include "exec/numerics/entry_tile.h"

static int entry_code(size_t bits, const uint8_t *codes, size_t i) {
    if (bits == 8) {
        return codes[i] - 128;
    }
    const int low = codes[i % RUN_PAIRS] >> i / RUN_PAIRS * 4 & 15;
    return bits == 4 ? low - 8 : low + (codes[RUN_PAIRS + i / 8] >> i % 8 & 1) * 16 - 16;
}

static float entry_element(const tile_side *side, const uint8_t *bytes, size_t d) {
    if (!side_is_quantised(side)) {
        const uint16_t half = ((const uint16_t *)bytes)[d];
        return side->type == CACHE_F16 ? fp_from_f16(half) : fp_from_bf16(half);
    }
    const uint8_t *run = bytes + d / RUN_VALUES * entry_run_bytes(side);
    const uint16_t *header = (const uint16_t *)run;
    const int code = entry_code(side->bits, run + entry_header_bytes(side), d % RUN_VALUES);
    return fmaf((float)code, fp_from_f16(header[0]),
                side->has_centre ? fp_from_f16(header[1]) : 0.0f);
}

static void expand(const tile_side *side, entry_list list, size_t offset_bytes, float *rows) {
    for (size_t i = 0; i < list.n_entries; i++) {
        for (size_t d = 0; d < side->width; d++) {
            *rows++ = entry_element(side, list.entries[i] + offset_bytes, d);
        }
    }
}

/* SUM_LANES running sums, which are then added by neighbours until one is left. */
static float list_dot(const float *a, const float *b, size_t n) {
    float lanes[SUM_LANES] = {0};
    for (size_t d = 0; d < n; d++) {
        lanes[d % SUM_LANES] = fmaf(a[d], b[d], lanes[d % SUM_LANES]);
    }
    for (size_t n_left = SUM_LANES / 2; n_left > 0; n_left /= 2) {
        for (size_t i = 0; i < n_left; i++) {
            lanes[i] = lanes[2 * i] + lanes[2 * i + 1];
        }
    }
    return lanes[0];
}

static void score_list(const list_job *job, const float *queries, float *scores) {
    for (size_t q = 0; q < job->n_queries; q++) {
        for (size_t key = 0; key < LIST_KEYS; key++) {
            scores[q * TILE_KEYS + key] =
                key < job->n_rows
                    ? list_dot(job->rows + key * job->width, queries + q * job->width, job->width)
                    : 0;
        }
    }
}

static void weigh_list(float scores[TILE_KEYS], size_t n_keys, softmax_state *out) {
    *out = (softmax_state){.top_score = -INFINITY};
    for (size_t key = 0; key < n_keys; key++) {
        out->top_score = scores[key] > out->top_score ? scores[key] : out->top_score;
    }
    for (size_t key = 0; key < n_keys; key++) {
        scores[key] = element_exp(scores[key] - out->top_score);
        out->weights[key % SUM_LANES] += scores[key];
    }
}

static void gather_list(const list_job *job, const float *weights, bool overwrite, float *outputs) {
    for (size_t q = 0; q < job->n_queries; q++) {
        for (size_t d = 0; d < job->width; d++, outputs++) {
            float sum = overwrite ? 0 : *outputs;
            for (size_t key = 0; key < job->n_rows; key++) {
                sum = fmaf(job->rows[key * job->width + d], weights[q * TILE_KEYS + key], sum);
            }
            *outputs = sum;
        }
    }
}
