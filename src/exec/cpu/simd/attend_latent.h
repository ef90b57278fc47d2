/* attend_latent.h: queries against one latent tile.
 *
 * The tile holds squares of keys, in which a lane is an entry. The second pass needs squares of
 * values, in which a lane is an output, so it transposes a run at a time into the first-level
 * cache, where all queries use them. */
#pragma once
#include "exec/cpu/simd/attend.h"
#include "exec/cpu/simd/row_kernels.h"
#include "exec/numerics/latent_tile.h"

typedef int16_t vs __attribute__((vector_size(4 * LANES)));

static float round_pairs(const float *values, size_t n, float length, int16_t *pairs) {
    vi peaks = {0};
    for (size_t i = 0; i < n; i += LANES) {
        peaks = vi_max(peaks, vi_load(values + i) & 0x7FFFFFFF);
    }
    const float size = sqrtf(row_sum(values, n, 0.0f, true));
    const float scale = bounded_scale(fp_from_bits((uint32_t)vi_reduce_max(peaks)), size, length);
    if (!(scale > 0)) {
        memset(pairs, 0, n * sizeof *pairs);
        return scale;
    }
    for (size_t i = 0; i < n; i += RUN_VALUES) {
        store_pairs(values + i, 1.0f / scale, pairs + i);
    }
    return scale;
}

/* A tile whose codes have 16 bits. */
typedef struct {
    const uint16_t *codes;
    size_t n_runs;
} wide_tile;

static ALWAYS_INLINE void widen_squares(size_t bits, const uint16_t *from, size_t n_squares,
                                        uint16_t *to) {
    for (; n_squares > 0; n_squares--, from += bits * SQUARE_ROW_HALVES, to += SQUARE_HALVES) {
        for (size_t half = 0; half < SQUARE_ROW_HALVES; half += 2 * LANES) {
            UNROLL
            for (size_t pair = 0; pair < RUN_PAIRS; pair++) {
                const vs codes =
                    (vs)load_top_pairs(bits, from + half, pair) >> (int)(HALF_BITS - bits);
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
    return (wide_tile){side_is_quantised(&format->keys) ? room : codes, n_runs};
}

static ALWAYS_INLINE const uint16_t *wide_square(const wide_tile *t, size_t square, size_t run) {
    return t->codes + latent_square_offset(HALF_BITS, t->n_runs, square, run);
}

static void score_latents(const tile_queries *q, const wide_tile *t, tile_scores *scales,
                          tile_scores *scores, lookahead *ahead) {
    const latent_query *queries = q->queries;
    for (size_t square = 0; square < TILE_SQUARES; square++) {
        for (size_t part = 0; part < LATENT_PARTS; part++) {
            const ledger_range runs = latent_part_runs(q->format, part);
            const column_job job = {
                .squares = wide_square(t, square, runs.begin),
                .n_squares = ledger_range_count(runs),
                .queries = {0, q->n_queries},
                .pairs = queries->pairs + runs.begin,
                .scale = &queries->scales[part],
                .query_bytes = latent_query_bytes(q->format),
                .lane_scales = scales[part] + square * RUN_VALUES,
                .sums = (float *)scores + square * RUN_VALUES,
                .sum_stride = TILE_KEYS,
                .overwrite = part == 0,
            };
            score_column(&job, ahead);
        }
    }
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

static void attend_latent(const tile_queries *q, const uint16_t *tile, const uint16_t *next_tile) {
    lookahead ahead = lookahead_over_tile(q, next_tile);
    _Alignas(CACHE_LINE_BYTES) uint16_t widened[TILE_SQUARES * MAX_LATENT_RUNS * SQUARE_HALVES];
    _Alignas(CACHE_LINE_BYTES) uint16_t column[TILE_SQUARES * SQUARE_HALVES];
    _Alignas(CACHE_LINE_BYTES) tile_scores scores[MAX_TILE_QUERIES];
    _Alignas(CACHE_LINE_BYTES) pair_weights weights[MAX_TILE_QUERIES];
    _Alignas(CACHE_LINE_BYTES) tile_scores scales[LATENT_PARTS];

    memcpy(scales, tile, sizeof scales);
    const wide_tile t = widen_tile(q->format, tile, widened);
    score_latents(q, &t, scales, scores, &ahead);
    weigh_tile(q, scores, scales[0], weights);
    for (size_t run = 0; run < q->format->latent_width / RUN_VALUES; run++) {
        for (size_t square = 0; square < TILE_SQUARES; square++) {
            transpose_square(wide_square(&t, square, run), column + square * SQUARE_HALVES);
        }
        const column_job job = gathering(q, weights, column, run);
        gather_column(&job, &ahead);
    }
}
