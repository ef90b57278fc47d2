/* pair_product.h: squares of int16 times each query's pairs, which is both passes of attention.
 *
 * A *column* is squares that follow each other and have the same lanes: 32 keys through all runs of
 * a head, or 32 outputs through all keys of a tile. */
#pragma once
#include "exec/cpu/simd/vector.h"
#include "exec/numerics/pairs.h"
#include "ledger/range.h"

#ifndef HAS_PAIR_SUMS
/* A vector of running dot products, which an instruction set may keep in a form of its own. */
typedef vi pair_sums;

static ALWAYS_INLINE pair_sums pair_sums_add(pair_sums sums, vi a, vi b) {
    return vi_pin(dot_pairs(sums, a, b));
}

static ALWAYS_INLINE vi pair_sums_total(pair_sums sums) {
    return sums;
}
#endif

enum {
    KEY_VECTORS = TILE_KEYS / LANES,
    SUM_VECTORS = SUM_LANES / LANES,
    STRIP_VECTORS = 2, /* of a column's lanes, at a time */
    STRIP_LANES = STRIP_VECTORS * LANES,
};

typedef float tile_scores[TILE_KEYS];

/* One query's weights times the values' scales. */
typedef struct {
    _Alignas(CACHE_LINE_BYTES) uint32_t pairs[TILE_SQUARES][RUN_PAIRS];
    float scale;
} pair_weights;

/* sums[query][lane] += the lane . the query's pairs, times the query's scale and the lane's. */
typedef struct {
    const uint16_t *squares;
    size_t n_squares;
    ledger_range queries;
    const void *pairs;  /* of query 0, RUN_PAIRS for each square */
    const float *scale; /* of query 0 */
    size_t query_bytes;
    const float *lane_scales; /* of keys */
    float *sums;
    size_t sum_stride;
    bool overwrite; /* the sums start at zero */
} column_job;

#define FOR_DOTS(n_queries, i, c)                                                                  \
    UNROLL                                                                                         \
    for (size_t i = 0; (i) < (n_queries); (i)++)                                                   \
        UNROLL                                                                                     \
    for (size_t c = 0; (c) < STRIP_VECTORS; (c)++)

typedef pair_sums strip_dots[ATTEND_QUERIES][STRIP_VECTORS];

/* A copy, in which what all jobs on values share is constant. */
static ALWAYS_INLINE column_job job_of_side(const column_job *job, side_kind kind) {
    column_job own = *job;
    if (kind == SIDE_VALUES) {
        own.n_squares = TILE_SQUARES;
        own.query_bytes = sizeof(pair_weights);
        own.overwrite = false;
    }
    return own;
}

static ALWAYS_INLINE void add_row(const vi codes[STRIP_VECTORS], size_t n_queries,
                                  const uint8_t *pairs, size_t query_bytes, strip_dots dots) {
    FOR_DOTS(n_queries, i, c) {
        dots[i][c] = pair_sums_add(dots[i][c], codes[c], vi_splat_word(pairs + i * query_bytes));
    }
}

static ALWAYS_INLINE void finish_strip(const column_job *job, side_kind kind, size_t n_queries,
                                       size_t first, size_t lane, strip_dots dots) {
    FOR_DOTS(n_queries, i, c) {
        vf scale = (vf)vi_splat_word((const uint8_t *)job->scale + (first + i) * job->query_bytes);
        if (kind == SIDE_KEYS) {
            scale = vf_load(job->lane_scales + lane + c * LANES) * scale;
        }
        float *at = job->sums + (first + i) * job->sum_stride + lane + c * LANES;
        const vf before = job->overwrite ? (vf){0} : vf_load(at);
        vf_store(at, vf_fma(vf_from_int(pair_sums_total(dots[i][c])), scale, before));
    }
}

/* A constant `n_queries` from `first` on, and the strip that begins at `lane`. */
static ALWAYS_INLINE void multiply_strip(const column_job *job, side_kind kind, size_t n_queries,
                                         size_t first, size_t lane, lookahead *ahead) {
    const uint8_t *pairs = (const uint8_t *)job->pairs + first * job->query_bytes;
    const uint16_t *row = job->squares + 2 * lane;
    strip_dots dots = {0};
    for (size_t square = 0; square < job->n_squares; square++) {
        lookahead_advance(ahead);
        UNROLL
        for (size_t pair = 0; pair < RUN_PAIRS; pair++, row += SQUARE_ROW_HALVES, pairs += 4) {
            vi codes[STRIP_VECTORS];
            UNROLL
            for (size_t c = 0; c < STRIP_VECTORS; c++) {
                codes[c] = vi_in_register(vi_load(row + 2 * c * LANES));
            }
            add_row(codes, n_queries, pairs, job->query_bytes, dots);
        }
    }
    finish_strip(job, kind, n_queries, first, lane, dots);
}

/* The job and the lookahead are copied so that they stay in registers. */
static ALWAYS_INLINE void multiply_column(column_job job, side_kind kind, lookahead *ahead) {
    lookahead own = *ahead;
    for (size_t lane = 0; lane < RUN_VALUES; lane += STRIP_LANES) {
#define MULTIPLY(n, first) multiply_strip(&job, kind, n, job.queries.begin + (first), lane, &own)
        FOR_ROW_TILES(ATTEND_QUERIES, job.queries.end - job.queries.begin, MULTIPLY);
#undef MULTIPLY
    }
    *ahead = own;
}

static __attribute__((noinline)) void score_column(const column_job *job, lookahead *ahead) {
    multiply_column(job_of_side(job, SIDE_KEYS), SIDE_KEYS, ahead);
}

static __attribute__((noinline)) void gather_column(const column_job *job, lookahead *ahead) {
    multiply_column(job_of_side(job, SIDE_VALUES), SIDE_VALUES, ahead);
}

/* Spreads the prefetches of the next tile over the products of this one. */
static ALWAYS_INLINE lookahead lookahead_over_tile(const tile_queries *q, const uint16_t *next) {
    const size_t n_runs = (q->format->keys.width + q->format->values.width) / RUN_VALUES;
    const size_t n_advances =
        row_tile_count(ATTEND_QUERIES, q->n_queries) * n_runs * (TILE_KEYS / STRIP_LANES);
    return lookahead_over((uintptr_t)next, next != NULL ? tile_bytes(q->format) : 0, n_advances);
}

/* The low halves of two vectors of words, as pairs. */
static ALWAYS_INLINE vu pair_up(vu low, vu high) {
    return (low & 0xFFFF) | high << HALF_BITS;
}

/* A run, times `factor`, as RUN_PAIRS pairs of int16. */
static ALWAYS_INLINE void store_pairs(const float *values, float factor, void *pairs) {
    UNROLL
    for (size_t i = 0; i < RUN_PAIRS; i += LANES) {
        const vf bias = vf_splat(ROUNDING_BIAS);
        const vu words =
            pair_up((vu)vf_fma(vf_load(values + i), vf_splat(factor), bias),
                    (vu)vf_fma(vf_load(values + RUN_PAIRS + i), vf_splat(factor), bias));
        memcpy((uint8_t *)pairs + sizeof(uint32_t) * i, &words, sizeof words);
    }
}
