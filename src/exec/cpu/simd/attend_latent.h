/* attend_latent.h: queries against one latent tile.
 *
 * The tile holds squares of keys, in which a lane is an entry. The second pass needs squares of
 * values, in which a lane is an output, so it transposes a few runs at a time into the first-level
 * cache, where all queries use them. */
#pragma once
#include "exec/cpu/simd/attend.h"
#include "exec/cpu/simd/row_kernels.h"
#include "exec/numerics/latent_tile.h"

enum { SQUARE_HALVES = HALF_BITS * SQUARE_ROW_HALVES, TRANSPOSED_RUNS = 4 };

/* A run, times `factor`, as RUN_PAIRS pairs of int16. */
static ALWAYS_INLINE void store_pairs(const float *values, float factor, void *pairs) {
    UNROLL
    for (size_t i = 0; i < RUN_PAIRS; i += LANES) {
        const vf bias = vf_splat(ROUNDING_BIAS);
        const vu low = (vu)vf_fma(vf_load(values + i), vf_splat(factor), bias);
        const vu high = (vu)vf_fma(vf_load(values + RUN_PAIRS + i), vf_splat(factor), bias);
        const vu words = factor > 0 ? (low & 0xFFFF) | high << HALF_BITS : (vu){0};
        memcpy((uint32_t *)pairs + i, &words, sizeof words);
    }
}

static float round_pairs(const float *values, size_t n, float length, int16_t *pairs) {
    vi peaks = {0};
    for (size_t i = 0; i < n; i += LANES) {
        peaks = vi_max(peaks, vi_load(values + i) & 0x7FFFFFFF);
    }
    const float size = sqrtf(row_sum(values, n, 0.0f, true));
    const float factor = latent_factor(fp_from_bits((uint32_t)vi_reduce_max(peaks)), size, length);
    for (size_t i = 0; i < n; i += RUN_VALUES) {
        store_pairs(values + i, factor, pairs + i);
    }
    return latent_scale(factor, size);
}

/* A tile whose codes have 16 bits. */
typedef struct {
    const uint16_t *scales, *codes;
    size_t n_runs;
} wide_tile;

static ALWAYS_INLINE void widen_squares(size_t bits, const uint16_t *from, size_t n_squares,
                                        uint16_t *to) {
    for (; n_squares > 0; n_squares--, from += bits * SQUARE_ROW_HALVES, to += SQUARE_HALVES) {
        for (size_t half = 0; half < SQUARE_ROW_HALVES; half += 2 * LANES) {
            UNROLL
            for (size_t pair = 0; pair < RUN_PAIRS; pair++) {
                const vi codes = load_code_pairs(bits, from + half, pair);
                memcpy(to + pair * SQUARE_ROW_HALVES + half, &codes, sizeof codes);
            }
        }
    }
}

static wide_tile widen_tile(const tile_format *format, const uint16_t *tile, uint16_t *room) {
    const size_t n_runs = format->keys.width / RUN_VALUES;
    const uint16_t *codes = tile + LATENT_CODES_OFFSET;
    if (format->keys.bits == 8) {
        widen_squares(8, codes, TILE_SQUARES * n_runs, room);
    } else if (format->keys.bits == 5) {
        widen_squares(5, codes, TILE_SQUARES * n_runs, room);
    } else if (format->keys.bits == 4) {
        widen_squares(4, codes, TILE_SQUARES * n_runs, room);
    }
    return (wide_tile){tile, side_is_quantised(&format->keys) ? room : codes, n_runs};
}

static ALWAYS_INLINE const uint16_t *wide_square(const wide_tile *t, size_t square, size_t run) {
    return t->codes + latent_square_offset(HALF_BITS, t->n_runs, square, run);
}

static ALWAYS_INLINE void score_latent_group(const tile_queries *q, size_t n_queries, size_t first,
                                             const wide_tile *t, tile_scores *scores,
                                             lookahead *ahead) {
    const size_t stride_bytes = latent_query_bytes(q->format);
    const uint8_t *queries = (const uint8_t *)q->queries + first * stride_bytes;
    for (size_t key = 0; key < TILE_KEYS; key += CODE_LANES) {
        for (size_t part = 0; part < LATENT_PARTS; part++) {
            const ledger_range runs = latent_part_runs(q->format, part);
            code_dots dots = {0};
            for (size_t r = runs.begin; r < runs.end; r++) {
                lookahead_advance(ahead);
                add_square(HALF_BITS, wide_square(t, key / RUN_VALUES, r) + key % RUN_VALUES * 2,
                           n_queries, ((const latent_query *)queries)->pairs[r], stride_bytes,
                           dots);
            }
            FOR_DOTS(n_queries, i, c) {
                const latent_query *query = (const latent_query *)(queries + i * stride_bytes);
                const vf scales = vf_load(t->scales + 2 * (part * TILE_KEYS + key + c * LANES));
                float *at = scores[first + i] + key + c * LANES;
                vf_store(at, vf_fma(vf_from_int(dots[i][c]), scales * query->scales[part],
                                    part > 0 ? vf_load(at) : (vf){0}));
            }
        }
    }
}

static void score_latents(const tile_queries *q, const wide_tile *t, tile_scores *scores,
                          lookahead *ahead) {
    lookahead own = *ahead;
#define SCORE(n, first) score_latent_group(q, n, first, t, scores, &own)
    FOR_ROW_TILES(ATTEND_QUERIES, q->n_queries, SCORE);
#undef SCORE
    *ahead = own;
}

/* One query's weights times the latents' scales. */
typedef struct {
    uint32_t pairs[TILE_SQUARES][RUN_PAIRS];
    float scale;
} latent_weights;

static ALWAYS_INLINE void round_latent_weights(float weights[TILE_KEYS], const wide_tile *t,
                                               latent_weights *out) {
    vf sums[SUM_VECTORS] = {{0}};
    UNROLL
    for (size_t v = 0; v < KEY_VECTORS; v++) {
        const vf w = vf_load(weights + v * LANES);
        const vf scaled = where_weighed(w, w * vf_load(t->scales + 2 * v * LANES));
        vf_store(weights + v * LANES, scaled);
        sums[v % SUM_VECTORS] += scaled;
    }
    float lanes[SUM_LANES];
    memcpy(lanes, sums, sizeof lanes);
    const float size = lanes_sum(lanes);
    const float factor = latent_factor(find_peak(weights, TILE_KEYS), size, QUERY_LENGTH);
    UNROLL
    for (size_t square = 0; square < TILE_SQUARES; square++) {
        store_pairs(weights + square * RUN_VALUES, factor, out->pairs[square]);
    }
    out->scale = latent_scale(factor, size);
}

static ALWAYS_INLINE void transpose_words(vi rows[LANES]) {
    UNROLL
    for (int round = 0; round < __builtin_ctz(LANES); round++) {
        vi zipped[LANES];
        UNROLL
        for (size_t i = 0; i < LANES / 2; i++) {
            vi_zip(rows[i], rows[i + LANES / 2], zipped + 2 * i);
        }
        UNROLL
        for (size_t i = 0; i < LANES; i++) {
            rows[i] = zipped[i];
        }
    }
}

/* LANES pairs of keys at LANES elements, which are the `high` halves of their words or the low. */
static ALWAYS_INLINE void transpose_block(const uint16_t *from, bool high, uint16_t *to) {
    vi rows[LANES];
    UNROLL
    for (size_t i = 0; i < LANES; i++) {
        const vu first = (vu)vi_load(from + i * SQUARE_ROW_HALVES);
        const vu second = (vu)vi_load(from + i * SQUARE_ROW_HALVES + 2 * RUN_PAIRS);
        rows[i] = (vi)(high ? first >> HALF_BITS | (second & 0xFFFF0000)
                            : (first & 0xFFFF) | second << HALF_BITS);
    }
    transpose_words(rows);
    UNROLL
    for (size_t i = 0; i < LANES; i++) {
        memcpy(to + i * SQUARE_ROW_HALVES, &rows[i], sizeof *rows);
    }
}

static void transpose_square(const uint16_t *restrict keys, uint16_t *restrict values) {
    for (size_t d = 0; d < RUN_PAIRS; d += LANES) {
        for (size_t key = 0; key < RUN_PAIRS; key += LANES) {
            const uint16_t *from = keys + d * SQUARE_ROW_HALVES + 2 * key;
            uint16_t *to = values + key * SQUARE_ROW_HALVES + 2 * d;
            transpose_block(from, false, to);
            transpose_block(from, true, to + 2 * RUN_PAIRS);
        }
    }
}

/* `squares` are [runs][TILE_SQUARES], and `outputs` those of the first run. */
static ALWAYS_INLINE void gather_latent_group(size_t n_queries, const latent_weights *weights,
                                              const uint16_t *squares, size_t n_runs,
                                              float *outputs, size_t stride, lookahead *ahead) {
    for (size_t output = 0; output < n_runs * RUN_VALUES; output += CODE_LANES) {
        const uint16_t *lanes =
            squares + output / RUN_VALUES * TILE_SQUARES * SQUARE_HALVES + output % RUN_VALUES * 2;
        code_dots dots = {0};
        for (size_t square = 0; square < TILE_SQUARES; square++) {
            lookahead_advance(ahead);
            add_square(HALF_BITS, lanes + square * SQUARE_HALVES, n_queries, weights->pairs[square],
                       sizeof *weights, dots);
        }
        FOR_DOTS(n_queries, i, c) {
            float *at = outputs + i * stride + output + c * LANES;
            vf_store(at, vf_fma(vf_from_int(dots[i][c]), vf_splat(weights[i].scale), vf_load(at)));
        }
    }
}

static void gather_latents(const tile_queries *q, const wide_tile *t, const latent_weights *weights,
                           lookahead *ahead) {
    const size_t width = q->format->latent_width;
    _Alignas(CACHE_LINE_BYTES) uint16_t squares[TRANSPOSED_RUNS * TILE_SQUARES * SQUARE_HALVES];
    lookahead own = *ahead;
    for (size_t run = 0; run < width / RUN_VALUES; run += TRANSPOSED_RUNS) {
        const size_t n_runs = size_min(TRANSPOSED_RUNS, width / RUN_VALUES - run);
        for (size_t i = 0; i < n_runs * TILE_SQUARES; i++) {
            transpose_square(wide_square(t, i % TILE_SQUARES, run + i / TILE_SQUARES),
                             squares + i * SQUARE_HALVES);
        }
#define GATHER(n, first)                                                                           \
    gather_latent_group(n, weights + (first), squares, n_runs,                                     \
                        q->outputs + (first)*width + run * RUN_VALUES, width, &own)
        FOR_ROW_TILES(ATTEND_QUERIES, q->n_queries, GATHER);
#undef GATHER
    }
}

static void attend_latent(const tile_queries *q, const uint16_t *tile, const uint16_t *next_tile) {
    const size_t width = q->format->latent_width;
    const size_t n_advances =
        row_tile_count(ATTEND_QUERIES, q->n_queries) *
        (code_advance_count(&q->format->keys) + code_advance_count(&q->format->values));
    lookahead ahead = lookahead_over((uintptr_t)next_tile,
                                     next_tile != NULL ? tile_bytes(q->format) : 0, n_advances);
    _Alignas(CACHE_LINE_BYTES) uint16_t widened[TILE_SQUARES * MAX_LATENT_RUNS * SQUARE_HALVES];
    _Alignas(CACHE_LINE_BYTES) tile_scores scores[MAX_TILE_QUERIES];
    latent_weights weights[MAX_TILE_QUERIES];

    const wide_tile t = widen_tile(q->format, tile, widened);
    score_latents(q, &t, scores, &ahead);
    for (size_t i = 0; i < q->n_queries; i++) {
        weigh(scores[i], q->begins[i], q->ends[i], &q->states[i], q->outputs + i * width, width);
        round_latent_weights(scores[i], &t, &weights[i]);
    }
    gather_latents(q, &t, weights, &ahead);
}
