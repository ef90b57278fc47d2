/* pair_template.h: the kernels of pair_kernels.h for vectors of any width, down to one lane.
 *
 * A file defines LANES, TILE_VECTORS and PAIR_TABLE, and the types and primitives below, and then
 * includes this. No lane's result depends on the width.
 *
 *   vf, vu                 LANES floats, and as many uint32_t
 *   vf_fma(a, b, c)        a * b + c, rounded once
 *   vf_max(a, b)           a > b ? a : b
 *   pair_sum               starts as zeros
 *   pair_add(sum, a, b)    adds each lane's dot product of two pairs
 *   pair_total(sum)        as floats */
#pragma once
#include <math.h>
#include <string.h>

#include "exec/numerics/pair_kernels.h"
#include "exec/numerics/unroll.h"

enum { LENGTH_SUMS = 16, LINES_AHEAD = 24 };

/* Adding this rounds to an integer, which is then in the sum's low bits. */
#define TO_INTEGER 0x1.8p23f
/* 2^x within 8e-5, for x from -0.5 to 0.5: finer than the weights are rounded. */
static const float POWER_SERIES[] = {0.05517166f, 0.24261112f, 0.69326098f, 0.99992807f};

typedef uint16_t v16 __attribute__((vector_size(2 * LANES)));

static ALWAYS_INLINE vf load(const void *from) {
    vf v;
    memcpy(&v, from, sizeof v);
    return v;
}

static ALWAYS_INLINE void store(void *to, vf v) {
    memcpy(to, &v, sizeof v);
}

static ALWAYS_INLINE vf splat(float x) {
    return x - (vf){0};
}

static ALWAYS_INLINE void add_squares(const float *values, vf sums[LENGTH_SUMS / LANES]) {
    UNROLL
    for (size_t i = 0; i < LENGTH_SUMS / LANES; i++) {
        sums[i] = vf_fma(load(values + i * LANES), load(values + i * LANES), sums[i]);
    }
}

static ALWAYS_INLINE void round_run(const float *values, float factor, int16_t *out) {
    UNROLL
    for (size_t i = 0; i < LENGTH_SUMS; i += LANES) {
        const vf biased = vf_fma(load(values + i), splat(factor), splat(TO_INTEGER));
        const v16 codes = __builtin_convertvector((vu)biased, v16);
        memcpy(out + i, &codes, sizeof codes);
    }
}

static float round_block(const float *values, size_t n, float length, value_pair *out) {
    const size_t n_whole = n - n % LENGTH_SUMS;
    float tail[LENGTH_SUMS] = {0};
    vf sums[LENGTH_SUMS / LANES] = {{0}};
    for (size_t i = 0; i < n_whole; i += LENGTH_SUMS) {
        add_squares(values + i, sums);
    }
    if (n_whole < n) {
        memcpy(tail, values + n_whole, (n - n_whole) * sizeof *tail);
        add_squares(tail, sums);
    }
    float parts[LENGTH_SUMS];
    memcpy(parts, sums, sizeof parts);
    UNROLL
    for (size_t i = LENGTH_SUMS - 1; i > 0; i--) {
        parts[(i - 1) / 2] += parts[i];
    }
    /* Where squares underflow, the length is no bound. NaN goes on in the scale. */
    const float found = sqrtf(parts[0]);
    const float factor = found > 1e-15f ? length / found : 0.0f;
    for (size_t i = 0; i < n_whole; i += LENGTH_SUMS) {
        round_run(values + i, factor, (int16_t *)out + i);
    }
    if (n_whole < n) {
        int16_t codes[LENGTH_SUMS];
        round_run(tail, factor, codes);
        memcpy(out + n_whole / 2, codes, size_div_up(n - n_whole, 2) * sizeof *out);
    }
    return found / length;
}

static ALWAYS_INLINE void finish_tile(const pair_product *p, sums_mode mode, size_t row,
                                      size_t lane, pair_sum totals[PAIR_ROWS][TILE_VECTORS]) {
    float *restrict sums = p->sums + row * PAIR_LANES + lane;
    const float *restrict row_scales = p->row_scales + row;
    const float *restrict lane_scales = p->lane_scales + lane;
    const float *restrict keeps = p->keeps;
    UNROLL
    for (size_t c = 0; c < TILE_VECTORS; c++) {
        const vf lane_scale = load(lane_scales + c * LANES);
        const vf keep = mode == SUMS_RESCALE ? load(keeps + lane + c * LANES) : lane_scale;
        UNROLL
        for (size_t r = 0; r < PAIR_ROWS; r++) {
            float *at = sums + r * PAIR_LANES + c * LANES;
            const vf total = pair_total(totals[r][c]);
            const vf scale = lane_scale * row_scales[r];
            store(at, mode == SUMS_START ? total * scale
                      : mode == SUMS_ADD ? vf_fma(total, scale, load(at))
                                         : vf_fma(total, scale, load(at) * keep));
        }
    }
}

static ALWAYS_INLINE void multiply_tile(const pair_product *p, sums_mode mode, size_t row,
                                        size_t lane) {
    const size_t n_pairs = p->n_pairs;
    const value_pair *rows = p->rows + row * n_pairs;
    const value_pair *panel = p->panel + lane;
    pair_sum totals[PAIR_ROWS][TILE_VECTORS];
    UNROLL
    for (size_t i = 0; i < (size_t)PAIR_ROWS * TILE_VECTORS; i++) {
        totals[i / TILE_VECTORS][i % TILE_VECTORS] = (pair_sum){0};
    }
    size_t i = 0;
    do {
        vu lanes[TILE_VECTORS];
        UNROLL
        for (size_t c = 0; c < TILE_VECTORS; c++) {
            lanes[c] = (vu)load(panel + i * PAIR_LANES + c * LANES);
        }
        UNROLL
        for (size_t r = 0; r < PAIR_ROWS; r++) {
            uint32_t word;
            memcpy(&word, rows + r * n_pairs + i, sizeof word);
            UNROLL
            for (size_t c = 0; c < TILE_VECTORS; c++) {
                totals[r][c] = pair_add(totals[r][c], lanes[c], word + (vu){0});
            }
        }
    } while (++i < n_pairs);
    finish_tile(p, mode, row, lane, totals);
}

static ALWAYS_INLINE void multiply_rows(const pair_product *p, sums_mode mode) {
    const size_t ahead_bytes = p->ahead != NULL ? p->n_pairs * PAIR_LANES * sizeof(value_pair) : 0;
    size_t fetched_bytes = 0;
    for (size_t row = 0; row < p->n_rows; row += PAIR_ROWS) {
        for (size_t i = 0; i < LINES_AHEAD && fetched_bytes < ahead_bytes; i++) {
            __builtin_prefetch((const char *)p->ahead + fetched_bytes, 0, 2);
            fetched_bytes += CACHE_LINE_BYTES;
        }
        for (size_t lane = 0; lane < PAIR_LANES; lane += (size_t)TILE_VECTORS * LANES) {
            multiply_tile(p, mode, row, lane);
        }
    }
}

static void multiply(const pair_product *p) {
    if (p->mode == SUMS_START) {
        multiply_rows(p, SUMS_START);
    } else if (p->mode == SUMS_ADD) {
        multiply_rows(p, SUMS_ADD);
    } else {
        multiply_rows(p, SUMS_RESCALE);
    }
}

/* 2^n, for an integer n up to 0. It ends far above the slow subnormals. */
static ALWAYS_INLINE vf power_of_two(vf n) {
    return (vf)(((vu)(vf_max(n, splat(-60)) + TO_INTEGER) + 127) << 23);
}

/* TO_INTEGER + 2^(score - top + PAIR_WEIGHT_BITS), where `bias` is TO_INTEGER + the last two. */
static ALWAYS_INLINE vu biased_weight(vf score, vf lowest, vf bias) {
    score = vf_max(score, lowest);
    const vf biased = score + bias;
    const vf rest = score - (biased - bias);
    vf sum = splat(POWER_SERIES[0]);
    UNROLL
    for (size_t i = 1; i < COUNT_OF(POWER_SERIES); i++) {
        sum = vf_fma(sum, rest, splat(POWER_SERIES[i]));
    }
    return (vu)((vf)((vu)sum + ((vu)biased << 23)) + TO_INTEGER);
}

static ALWAYS_INLINE vf top_of(const float *scores, size_t n_keys) {
    vf tops[4] = {load(scores), load(scores), load(scores), load(scores)};
    for (size_t key = 0; key < n_keys; key += COUNT_OF(tops)) {
        UNROLL
        for (size_t i = 0; i < COUNT_OF(tops); i++) {
            tops[i] = vf_max(load(scores + size_min(key + i, n_keys - 1) * PAIR_LANES), tops[i]);
        }
    }
    const vf top = vf_max(vf_max(tops[0], tops[1]), vf_max(tops[2], tops[3]));
    return (top + 0.5f + TO_INTEGER) - TO_INTEGER;
}

static ALWAYS_INLINE void weigh_lanes(const float *scores, size_t n_keys, size_t lane,
                                      pair_softmax *softmax, value_pair *weights) {
    const vf top = top_of(scores + lane, n_keys);
    const vf lowest = top - (float)(PAIR_WEIGHT_BITS + 2);
    const vf bias = (TO_INTEGER + PAIR_WEIGHT_BITS) - top;
    pair_sum total = {0};
    for (size_t key = 0; key < PAIR_KEYS; key += 2) {
        const float *at = scores + key * PAIR_LANES + lane;
        const vu even = biased_weight(key < n_keys ? load(at) : lowest, lowest, bias);
        const vu odd =
            biased_weight(key + 1 < n_keys ? load(at + PAIR_LANES) : lowest, lowest, bias);
        const vu pairs = (even & 0xFFFF) | odd << 16;
        store(weights + key / 2 * PAIR_LANES + lane, (vf)pairs);
        total = pair_add(total, pairs, 0x10001 + (vu){0});
    }
    const vf earlier = load(softmax->tops + lane);
    const vf highest = vf_max(top, earlier);
    const vf keep = power_of_two(earlier - highest);
    const vf scale = power_of_two(top - highest);
    store(softmax->tops + lane, highest);
    store(softmax->keeps + lane, keep);
    store(softmax->scales + lane, scale);
    store(softmax->totals + lane,
          vf_fma(pair_total(total), scale, load(softmax->totals + lane) * keep));
}

static void weigh(const float *scores, size_t n_keys, pair_softmax *softmax, value_pair *weights) {
    for (size_t lane = 0; lane < PAIR_LANES; lane += LANES) {
        if (n_keys == PAIR_KEYS) {
            weigh_lanes(scores, PAIR_KEYS, lane, softmax, weights);
        } else {
            weigh_lanes(scores, n_keys, lane, softmax, weights);
        }
    }
}

const pair_kernels PAIR_TABLE = {round_block, multiply, weigh};
