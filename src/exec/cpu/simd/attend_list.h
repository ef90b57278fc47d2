/* attend_list.h: queries against a list of entries that lie anywhere in the cache. A few entries at
 * a time become floats in the first-level cache, so one pair of loops serves every cache type. */
#pragma once
#include "exec/cpu/simd/float_product.h"
#include "exec/cpu/simd/softmax.h"
#include "exec/numerics/entry_tile.h"

enum {
    SCORE_KEYS = 4,
    SCORE_QUERIES = FLOAT_SUM_VECTORS >= 4 * SCORE_KEYS ? 4 : 2,
    GATHER_OUTPUTS = MAX_FLOAT_VECTORS * LANES,
};

/* Into the second-level cache: the first is full of what is being computed. */
static ALWAYS_INLINE void prefetch_entries(entry_list *ahead, size_t n_wanted) {
    for (; n_wanted > 0 && ahead->n_entries > 0; n_wanted--, ahead->n_entries--) {
        const uint8_t *entry = *ahead->entries++;
        for (size_t at = 0; at < ahead->entry_bytes; at += CACHE_LINE_BYTES) {
            __builtin_prefetch(entry + at, 0, 2);
        }
    }
}

/* Codes [first, first + LANES) of a run. */
static ALWAYS_INLINE vi load_entry_codes(size_t bits, const uint8_t *codes, size_t first) {
    static const uint32_t lanes[SUM_LANES] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
    if (bits == 8) {
        return (vi)vu_load_bytes(codes + first) - 128;
    }
    vu raised = vu_load_bytes(codes + first % RUN_PAIRS) >> (uint32_t)(first / RUN_PAIRS * 4) & 15;
    if (bits == 5) {
        const vu fifth = (vu)vi_splat_word(codes + RUN_PAIRS);
        raised |= (fifth >> ((vu)vi_load(lanes) + (uint32_t)first) & 1) << 4;
    }
    return (vi)raised - (1 << (bits - 1));
}

static ALWAYS_INLINE void expand_codes(size_t bits, const tile_side *side, const uint8_t *run,
                                       float *row) {
    const size_t header_bytes = entry_header_bytes(side);
    for (const float *end = row + side->width; row < end; row += RUN_VALUES) {
        const uint16_t *header = (const uint16_t *)run;
        const vf scale = vf_splat(fp_from_f16(header[0]));
        const vf centre = vf_splat(side->has_centre ? fp_from_f16(header[1]) : 0.0f);
        UNROLL
        for (size_t first = 0; first < RUN_VALUES; first += LANES) {
            const vi codes = load_entry_codes(bits, run + header_bytes, first);
            vf_store(row + first, vf_fma(vf_from_int(codes), scale, centre));
        }
        run += header_bytes + bits * RUN_VALUES / 8;
    }
}

static ALWAYS_INLINE void expand_floats(weight_type type, size_t width, const uint8_t *halves,
                                        float *row) {
    for (size_t d = 0; d < width; d += SUM_LANES) {
        UNROLL
        for (size_t v = 0; v < SUM_VECTORS; v++) {
            vf_store(row + d + v * LANES, load_weights(type, halves, d + v * LANES));
        }
    }
}

static void expand(const tile_side *shared, entry_list list, size_t offset_bytes, float *rows) {
    const tile_side side = *shared;
    for (size_t i = 0; i < list.n_entries; i++, rows += side.width) {
        const uint8_t *bytes = list.entries[i] + offset_bytes;
        if (side.type == CACHE_F16) {
            expand_floats(WEIGHT_F16, side.width, bytes, rows);
        } else if (side.type == CACHE_BF16) {
            expand_floats(WEIGHT_BF16, side.width, bytes, rows);
        } else if (side.bits == 8) {
            expand_codes(8, &side, bytes, rows);
        } else if (side.bits == 5) {
            expand_codes(5, &side, bytes, rows);
        } else {
            expand_codes(4, &side, bytes, rows);
        }
    }
}

/* The running sums of one query with each key. */
typedef vf list_lanes[LIST_KEYS * SUM_VECTORS];

/* Of SCORE_KEYS keys from `key` on, the running sums in vector `v`. */
static ALWAYS_INLINE void dot_tile(const list_job *job, size_t n_queries, const float *queries,
                                   size_t key, size_t v, list_lanes *out) {
    const size_t width = job->width;
    const float *keys = job->rows + key * width;
    vf sums[SCORE_QUERIES][SCORE_KEYS] = {{{0}}};
    for (size_t d = v * LANES; d < width; d += SUM_LANES) {
        UNROLL
        for (size_t k = 0; k < SCORE_KEYS; k++) {
            const vf elements = vf_load(keys + k * width + d);
            UNROLL
            for (size_t q = 0; q < n_queries; q++) {
                sums[q][k] = vf_fma(elements, vf_load(queries + q * width + d), sums[q][k]);
            }
        }
    }
    UNROLL
    for (size_t q = 0; q < n_queries; q++) {
        UNROLL
        for (size_t k = 0; k < SCORE_KEYS; k++) {
            out[q][(key + k) * SUM_VECTORS + v] = sums[q][k];
        }
    }
}

/* SUM_LANES vectors are the running sums of LANES keys. */
static ALWAYS_INLINE vf finish_dots(const vf *lanes) {
    vf sums[SUM_LANES / 2];
    UNROLL
    for (size_t i = 0; i < SUM_LANES / 2; i++) {
        sums[i] = vf_add_neighbours(lanes[2 * i], lanes[2 * i + 1]);
    }
    UNROLL
    for (size_t i = 0; i < SUM_LANES / 4; i++) {
        sums[i] = vf_add_neighbours(sums[2 * i], sums[2 * i + 1]);
    }
    return vf_add_neighbours(vf_add_neighbours(sums[0], sums[1]),
                             vf_add_neighbours(sums[2], sums[3]));
}

static ALWAYS_INLINE void score_group(const list_job *job, size_t n_queries, const float *queries,
                                      float *scores, entry_list *ahead, size_t n_per_tile) {
    list_lanes lanes[SCORE_QUERIES];
    for (size_t key = 0; key < LIST_KEYS; key += SCORE_KEYS) {
        prefetch_entries(ahead, n_per_tile);
        for (size_t v = 0; v < SUM_VECTORS; v++) {
            dot_tile(job, n_queries, queries, key, v, lanes);
        }
    }
    for (size_t q = 0; q < n_queries; q++) {
        for (size_t key = 0; key < LIST_KEYS; key += LANES) {
            vf_store(scores + q * TILE_KEYS + key, finish_dots(lanes[q] + key * SUM_VECTORS));
        }
    }
}

static void score_list(const list_job *job, const float *queries, float *scores) {
    entry_list ahead = job->ahead;
    const size_t n_per_tile = size_div_up(
        ahead.n_entries, row_tile_count(SCORE_QUERIES, job->n_queries) * LIST_KEYS / SCORE_KEYS);
#define SCORE(n, first)                                                                            \
    score_group(job, n, queries + (first)*job->width, scores + (first)*TILE_KEYS, &ahead,          \
                n_per_tile)
    FOR_ROW_TILES(SCORE_QUERIES, job->n_queries, SCORE);
#undef SCORE
}

static void weigh_list(float scores[TILE_KEYS], size_t n_keys, softmax_state *out) {
    *out = (softmax_state){.top_score =
                               vf_reduce_max(tops_within(scores, 0, n_keys, false, -INFINITY))};
    UNROLL
    for (size_t v = 0; v < KEY_VECTORS; v++) {
        const vi seen = keys_within(v, 0, n_keys);
        const vf weights = (vf)((vi)vf_exp(vf_load(scores + v * LANES) - out->top_score) & seen);
        float *totals = out->weights + v % SUM_VECTORS * LANES;
        vf_store(scores + v * LANES, weights);
        vf_store(totals, vf_load(totals) + weights);
    }
}

static void gather_list(const list_job *job, const float *weights, bool overwrite, float *outputs) {
    entry_list ahead = job->ahead;
    const size_t n_per_strip =
        size_div_up(ahead.n_entries, size_div_up(job->width, GATHER_OUTPUTS));
    for (size_t first = 0; first < job->width; first += GATHER_OUTPUTS) {
        const size_t n_outputs = size_min(GATHER_OUTPUTS, job->width - first);
        const float_job gathering = {
            .type = WEIGHT_F32,
            .weights = job->rows + first,
            .weight_stride = job->width,
            .inputs = weights,
            .input_stride = TILE_KEYS,
            .n_inputs = job->n_rows,
            .sums = outputs + first,
            .sum_stride = job->width,
            .overwrite = overwrite,
        };
        prefetch_entries(&ahead, n_per_strip);
#define GATHER(n, query)                                                                           \
    float_strip(gathering, n, query, n_outputs, MAX_FLOAT_VECTORS, &(lookahead){0})
        FOR_ROW_TILES(ATTEND_QUERIES, job->n_queries, GATHER);
#undef GATHER
    }
}
