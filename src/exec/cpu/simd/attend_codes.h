/* attend_codes.h: the two passes of attention over a quantised side, and what storing one needs.
 *
 * Both passes multiply squares of codes by pairs of int16, queries or weights, which is exact and
 * so needs no order. Sixteen bits add next to nothing to the error of the codes. */
#pragma once
#include "exec/cpu/simd/vector.h"

typedef int16_t vs __attribute__((vector_size(4 * LANES)));
typedef uint16_t vus __attribute__((vector_size(4 * LANES)));

enum {
    KEY_VECTORS = TILE_KEYS / LANES,
    SUM_VECTORS = SUM_LANES / LANES,
    PAIR_VECTORS = RUN_PAIRS / LANES,
    CODE_VECTORS = 2, /* of a square's lanes, at a time */
    CODE_LANES = CODE_VECTORS * LANES,
};

typedef float tile_scores[TILE_KEYS];
typedef vi code_dots[ATTEND_QUERIES][CODE_VECTORS];

#define FOR_DOTS(n_queries, i, c)                                                                  \
    UNROLL                                                                                         \
    for (size_t i = 0; (i) < (n_queries); (i)++)                                                   \
        UNROLL                                                                                     \
    for (size_t c = 0; (c) < CODE_VECTORS; (c)++)

/* Codes `pair` and `pair` + 16 of a vector of lanes. */
static ALWAYS_INLINE vi load_code_pairs(size_t bits, const uint16_t *lanes, size_t pair) {
    const uint16_t *row = lanes + pair * bits / HALF_BITS * SQUARE_ROW_HALVES;
    const int end = (int)(pair * bits % HALF_BITS + bits);
    const vus words = (vus)vi_load(row);
    const vus top = end <= HALF_BITS ? words << (HALF_BITS - end)
                                     : (vus)vi_load(row + SQUARE_ROW_HALVES) << (32 - end) |
                                           words >> (end - HALF_BITS);
    return (vi)((vs)top >> (int)(HALF_BITS - bits));
}

/* Adds CODE_LANES lanes of a square, times each query's pairs. */
static ALWAYS_INLINE void add_square(size_t bits, const uint16_t *lanes, size_t n_queries,
                                     const void *pairs, size_t stride_bytes, code_dots dots) {
    UNROLL
    for (size_t pair = 0; pair < RUN_PAIRS; pair++) {
        vi codes[CODE_VECTORS];
        UNROLL
        for (size_t c = 0; c < CODE_VECTORS; c++) {
            codes[c] = load_code_pairs(bits, lanes + 2 * c * LANES, pair);
        }
        FOR_DOTS(n_queries, i, c) {
            const uint8_t *word = (const uint8_t *)pairs + i * stride_bytes + 4 * pair;
            dots[i][c] = vi_pin(dot_pairs(dots[i][c], codes[c], vi_splat_word(word)));
        }
    }
}

/* How often either pass advances the lookahead, for each group of queries. */
static ALWAYS_INLINE size_t code_advance_count(const tile_side *side) {
    return side->width / RUN_VALUES * (TILE_KEYS / CODE_LANES);
}

static ALWAYS_INLINE void score_code_group(size_t bits, const tile_side *side, size_t n_queries,
                                           const query_run *queries, const uint16_t *keys,
                                           tile_scores *scores, lookahead *ahead) {
    const size_t n_runs = side->width / RUN_VALUES;
    for (size_t r = 0; r < n_runs; r++) {
        const uint16_t *run = keys + r * side_run_halves(side);
        for (size_t key = 0; key < TILE_KEYS; key += CODE_LANES) {
            lookahead_advance(ahead);
            code_dots dots = {0};
            add_square(bits,
                       run + side_square_offset(side, key / RUN_VALUES) + key % RUN_VALUES * 2,
                       n_queries, queries[r].pairs, n_runs * sizeof *queries, dots);
            FOR_DOTS(n_queries, i, c) {
                const query_run *query = &queries[i * n_runs + r];
                const uint16_t *header = run + key + c * LANES;
                float *at = scores[i] + key + c * LANES;
                vf sum = vf_fma(vf_from_int(dots[i][c]), vf_load_f16(header) * query->scale,
                                r > 0 ? vf_load(at) : (vf){0});
                if (side->has_centre) {
                    sum = vf_fma(vf_load_f16(header + TILE_KEYS), vf_splat(query->sum), sum);
                }
                vf_store(at, sum);
            }
        }
    }
}

static ALWAYS_INLINE void score_codes(size_t bits, const tile_queries *q, const uint16_t *keys,
                                      tile_scores *scores, lookahead *ahead) {
    const tile_side side = q->format->keys;
    const query_run *queries = q->queries;
#define SCORE(n, first)                                                                            \
    score_code_group(bits, &side, n, queries + (first) * (side.width / RUN_VALUES), keys,          \
                     scores + (first), ahead)
    FOR_ROW_TILES(ATTEND_QUERIES, q->n_queries, SCORE);
#undef SCORE
}

/* One query's weights times the values' scales, and the sum of its weights times their centres. */
typedef struct {
    vu pairs[MAX_HEAD_RUNS][TILE_SQUARES][PAIR_VECTORS];
    float centres[MAX_HEAD_RUNS];
    float scale;
} rounded_weights;

/* A key that is not seen may be a NaN. Its weight is zero, which masks it. */
static ALWAYS_INLINE vf where_weighed(vf weights, vf values) {
    return (vf)((vi)values & (weights != 0));
}

static ALWAYS_INLINE float sum_centres(const float *weights, const uint16_t *centres) {
    vf sums[SUM_VECTORS] = {{0}};
    UNROLL
    for (size_t v = 0; v < KEY_VECTORS; v++) {
        const vf w = vf_load(weights + v * LANES);
        sums[v % SUM_VECTORS] =
            vf_fma(w, where_weighed(w, vf_load_f16(centres + v * LANES)), sums[v % SUM_VECTORS]);
    }
    float lanes[SUM_LANES];
    memcpy(lanes, sums, sizeof lanes);
    return lanes_sum(lanes);
}

/* `largest` is the greatest magnitude among each key's scales. */
static void round_weights(const tile_side *side, const float *weights, const uint16_t *values,
                          const vi largest[KEY_VECTORS], rounded_weights *restrict out) {
    vf w[KEY_VECTORS];
    vi peaks = {0};
    UNROLL
    for (size_t v = 0; v < KEY_VECTORS; v++) {
        w[v] = vf_load(weights + v * LANES);
        peaks = vi_max(peaks, (vi)where_weighed(w[v], w[v] * (vf)largest[v]) & 0x7FFFFFFF);
    }
    const float peak = fp_from_bits((uint32_t)vi_reduce_max(peaks));
    const float factor = pair_factor(peak);
    out->scale = pair_scale(peak);
    for (size_t r = 0; r < side->width / RUN_VALUES; r++) {
        const uint16_t *run = values + r * side_run_halves(side);
        vu codes[KEY_VECTORS];
        UNROLL
        for (size_t v = 0; v < KEY_VECTORS; v++) {
            const vf scales = where_weighed(w[v], vf_load_f16(run + v * LANES));
            codes[v] = (vu)vf_fma(w[v] * factor, scales, vf_splat(ROUNDING_BIAS));
        }
        UNROLL
        for (size_t p = 0; p < TILE_SQUARES * PAIR_VECTORS; p++) {
            const size_t v = p + p / PAIR_VECTORS * PAIR_VECTORS;
            out->pairs[r][p / PAIR_VECTORS][p % PAIR_VECTORS] =
                (codes[v] & 0xFFFF) | codes[v + PAIR_VECTORS] << HALF_BITS;
        }
        out->centres[r] = side->has_centre ? sum_centres(weights, run + TILE_KEYS) : 0;
    }
}

static ALWAYS_INLINE void gather_code_group(size_t bits, const tile_side *side, size_t n_queries,
                                            tile_scores *weights, const uint16_t *values,
                                            const vi largest[KEY_VECTORS], float *outputs,
                                            lookahead *ahead) {
    rounded_weights rounded[ATTEND_QUERIES];
    for (size_t i = 0; i < n_queries; i++) {
        round_weights(side, weights[i], values, largest, &rounded[i]);
    }
    for (size_t output = 0; output < side->width; output += CODE_LANES) {
        const size_t r = output / RUN_VALUES;
        const uint16_t *lanes = values + r * side_run_halves(side) + output % RUN_VALUES * 2;
        code_dots dots = {0};
        for (size_t square = 0; square < TILE_SQUARES; square++) {
            lookahead_advance(ahead);
            add_square(bits, lanes + side_square_offset(side, square), n_queries,
                       (const uint8_t *)rounded + (r * TILE_SQUARES + square) * RUN_PAIRS * 4,
                       sizeof *rounded, dots);
        }
        FOR_DOTS(n_queries, i, c) {
            float *at = outputs + i * side->width + output + c * LANES;
            vf_store(at, vf_fma(vf_from_int(dots[i][c]), vf_splat(rounded[i].scale),
                                vf_load(at) + rounded[i].centres[r]));
        }
    }
}

static ALWAYS_INLINE void gather_codes(size_t bits, const tile_queries *q, const uint16_t *values,
                                       tile_scores *weights, lookahead *ahead) {
    const tile_side side = q->format->values;
    vi largest[KEY_VECTORS] = {{0}};
    for (size_t r = 0; r < side.width / RUN_VALUES; r++) {
        UNROLL
        for (size_t v = 0; v < KEY_VECTORS; v++) {
            const vf scales = vf_load_f16(values + r * side_run_halves(&side) + v * LANES);
            largest[v] = vi_max(largest[v], (vi)scales & 0x7FFFFFFF);
        }
    }
#define GATHER(n, first)                                                                           \
    gather_code_group(bits, &side, n, weights + (first), values, largest,                          \
                      q->outputs + (first)*side.width, ahead)
    FOR_ROW_TILES(ATTEND_QUERIES, q->n_queries, GATHER);
#undef GATHER
}

/* The first four levels are a product with a matrix of signs, which needs no shuffles. */
static void hadamard(float *values, size_t n) {
    static const uint32_t columns[SUM_LANES] = {0, 1, 2,  3,  4,  5,  6,  7,
                                                8, 9, 10, 11, 12, 13, 14, 15};
    const size_t order = hadamard_order(n);
    const vu factor = (vu)vf_splat(hadamard_factor(order));
    vf matrix[SUM_LANES][SUM_VECTORS];
    UNROLL
    for (uint32_t i = 0; i < SUM_LANES; i++) {
        UNROLL
        for (size_t v = 0; v < SUM_VECTORS; v++) {
            const vu common = (vu)vi_load(columns + v * LANES) & i;
            matrix[i][v] = (vf)(factor ^ (common ^ common >> 1 ^ common >> 2 ^ common >> 3) << 31);
        }
    }
    for (float *group = values; group < values + n; group += SUM_LANES) {
        vf sums[SUM_VECTORS] = {{0}};
        UNROLL
        for (size_t i = 0; i < SUM_LANES; i++) {
            UNROLL
            for (size_t v = 0; v < SUM_VECTORS; v++) {
                sums[v] = vf_fma(vf_splat(group[i]), matrix[i][v], sums[v]);
            }
        }
        memcpy(group, sums, sizeof sums);
    }
    for (size_t gap = SUM_LANES; gap < order; gap *= 2) {
        for (size_t i = 0; i < n; i = (i + gap + LANES) & ~gap) {
            const vf first = vf_load(values + i);
            const vf second = vf_load(values + i + gap);
            vf_store(values + i, first + second);
            vf_store(values + i + gap, first - second);
        }
    }
}

/* A lane is a grid. */
static void try_grids(const code_grids *grids, const float *values, grid_sums *out) {
    const vf lowest = vf_splat(grids->lowest);
    for (size_t g = 0; g < N_GRIDS; g += LANES) {
        const vf factors = vf_load(grids->factors + g);
        const vf shifts = vf_load(grids->shifts + g);
        vf codes = {0};
        vf residuals = {0};
        vf squared_codes = {0};
        vf products = {0};
        vf squared_residuals = {0};
        for (size_t i = 0; i < RUN_VALUES; i++) {
            const vf exact = vf_fma(vf_splat(values[i]) - grids->origin, factors, shifts);
            const vf code =
                vf_min(vf_max(exact, lowest), -lowest - 1) + ROUNDING_BIAS - ROUNDING_BIAS;
            const vf residual = exact - code;
            codes += code;
            residuals += residual;
            squared_codes = vf_fma(code, code, squared_codes);
            products = vf_fma(code, residual, products);
            squared_residuals = vf_fma(residual, residual, squared_residuals);
        }
        vf_store(out->codes + g, codes);
        vf_store(out->residuals + g, residuals);
        vf_store(out->squared_codes + g, squared_codes);
        vf_store(out->products + g, products);
        vf_store(out->squared_residuals + g, squared_residuals);
    }
}
