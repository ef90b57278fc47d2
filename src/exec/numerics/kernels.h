/* kernels.h: the arithmetic of the native executor, one table for each instruction set.
 *
 * The scalar table defines every result, the order of each sum included, and the others equal it
 * bit for bit. No result depends on how many rows or queries a call is given. */
#pragma once
#include "exec/numerics/panel.h"
#include "exec/numerics/tile_format.h"
#include "program/kinds.h"

enum {
    CHUNK_VALUES = 256,
    CHUNK_RUNS = CHUNK_VALUES / RUN_VALUES,
    MAX_PANEL_ROWS = 128, /* their sums and an unpacked chunk of weights fit the first cache */
    MAX_TILE_QUERIES = 64,
    LIST_KEYS = 16, /* as floats, so many keys or values fit the first cache beside their queries */
    N_GRIDS = 16,
    MAX_STRIP_WIDTH = 64, /* such a strip of a recurrent head fits the first cache */
};

/* The form in which a matrix takes its inputs. Rows are cut into chunks, and laid out as
 * [n_chunks][n_rows], so that a kernel reads straight through them. */
typedef enum {
    INPUT_FLOAT, /* float[CHUNK_VALUES] */
    INPUT_SMALL, /* input_chunk: int8, with a scale for every 32 values */
    INPUT_LARGE, /* input_chunk: int8, with one scale */
    INPUT_FORM_COUNT,
} input_form;

typedef struct {
    int8_t codes[CHUNK_VALUES];
    union {
        struct {
            float scales[CHUNK_RUNS];
            int32_t negated_sums[CHUNK_RUNS];
        } small;
        struct {
            float scale;
            int16_t sums_of_32[CHUNK_RUNS];
            int16_t sums_of_16[2 * CHUNK_RUNS];
        } large;
    };
} input_chunk;

static inline input_form input_form_of(weight_type type) {
    const panel_format f = panel_format_of(type);
    return f.block_values == 1         ? INPUT_FLOAT
           : panel_has_small_blocks(f) ? INPUT_SMALL
                                       : INPUT_LARGE;
}

static inline size_t input_chunk_bytes(input_form form) {
    return form == INPUT_FLOAT ? CHUNK_VALUES * sizeof(float) : sizeof(input_chunk);
}

/* Up to MAX_PANEL_ROWS rows of inputs. */
typedef struct {
    const void *chunks; /* [n_chunks][n_rows] */
    size_t n_rows;
    size_t n_values;
} panel_inputs;

/* sums[row][output] = weights . inputs. It prefetches past the panel's end, into the next one. */
typedef void panel_product(const uint8_t *panel, const panel_inputs *inputs, float *sums);
typedef panel_product *product_table[WEIGHT_TYPE_LIMIT];
/* The same for PANEL_WIDTH rows as the file holds them. It prefetches as many at `next_rows`. */
typedef void rows_product(const uint8_t *rows, const uint8_t *next_rows, const panel_inputs *inputs,
                          float *sums);
typedef rows_product *mapped_table[WEIGHT_TYPE_LIMIT]; /* NULL for some types */

/* Ways to round a run. On each, a value's code is the integer in [lowest, -lowest) that is nearest
 * to (value - origin) * factor + shift, and its residual is that less the code. */
typedef struct {
    float factors[N_GRIDS], shifts[N_GRIDS];
    float origin, lowest;
} code_grids;

/* Over a run, for each grid. */
typedef struct {
    float codes[N_GRIDS], residuals[N_GRIDS];
    float squared_codes[N_GRIDS], products[N_GRIDS], squared_residuals[N_GRIDS];
} grid_sums;

/* The running softmax of one query. */
typedef struct {
    float weights[SUM_LANES]; /* sums of exp(score - top_score), by key index % SUM_LANES */
    float top_score;          /* no score is more than TOP_SLACK above it */
} softmax_state;

/* Up to MAX_TILE_QUERIES queries that share a KV head, and what they have gathered so far. */
typedef struct {
    size_t n_queries;
    const tile_format *format;
    const void *queries; /* scaled; each a pair_query or a latent_query */
    /* Each sees keys [begin, end) of this tile, at least one. Neither bound ever decreases. */
    const uint8_t *begins, *ends;
    softmax_state *states;
    float *outputs; /* [n_queries][the values' width], not yet divided by the weights */
} tile_queries;

/* Entries that will be read soon, which a kernel prefetches while it computes. */
typedef struct {
    const uint8_t *const *entries;
    size_t n_entries;
    size_t entry_bytes;
} entry_list;

/* Up to LIST_KEYS keys or values as floats, and the queries that meet them. */
typedef struct {
    const float *rows; /* [LIST_KEYS][width] */
    size_t n_rows;
    size_t width; /* a multiple of SUM_LANES */
    size_t n_queries;
    entry_list ahead;
} list_job;

typedef struct {
    norm_kind kind;
    float epsilon;
    float scale;
    const float *weight; /* or NULL */
    const float *bias;   /* or NULL */
} norm_terms;

/* One row's inputs to a strip of a recurrent head. */
typedef struct {
    size_t key_width;
    size_t width; /* of values: a multiple of SUM_LANES, up to MAX_STRIP_WIDTH */
    const float *q, *k, *v;
    float decay, strength;
    const float *decays; /* or NULL; in `delta_rule`, one for each key, in place of `decay` */
} delta_row;

typedef struct {
    const char *name;
    panel_product *const *products;       /* a product_table */
    rows_product *const *mapped_products; /* a mapped_table, or NULL */
    /* One chunk, of a whole number of blocks. */
    void (*quantize_small)(const float *values, size_t n_values, input_chunk *out);
    void (*quantize_large)(const float *values, input_chunk *out);
    /* In these three `out` may be any input. */
    void (*normalize)(const norm_terms *terms, const float *in, size_t n, float *out);
    /* out = in * factor * weights, plus out with `accumulate`. `weights` may be NULL. */
    void (*scale)(const float *in, float factor, const float *weights, bool accumulate, size_t n,
                  float *out);
    /* out = activation(gates), times `factors` unless that is NULL. */
    void (*activate)(activation_kind kind, const float *gates, const float *factors, size_t n,
                     float *out);
    void (*add)(const float *in, size_t n, float *total);
    float (*exponential)(float x); /* element_exp, with the instruction set's own FMA */
    /* head[i] = head[i] * cosines[i] + head[partner of i] * sines[i], for i < 2 * n_pairs. */
    void (*rotate)(rope_pairing pairing, float *head, size_t n_pairs, const float *cosines,
                   const float *sines);
    void (*to_f16)(const float *in, size_t n, uint16_t *out); /* saturates */
    /* An orthonormal rotation that is its own inverse. `n` is a multiple of RUN_VALUES. */
    void (*hadamard)(float *values, size_t n);
    void (*try_grids)(const code_grids *grids, const float *values, grid_sums *out);
    /* Whole runs as int16 of at most this length, in the order of a pair_query. Returns the
     * scale, which is a bf16. */
    float (*round_pairs)(const float *values, size_t n, float length, int16_t *pairs);
    /* As `attend`, for a latent tile. */
    void (*attend_latent)(const tile_queries *q, const uint16_t *tile, const uint16_t *next_tile);
    /* `next_tile` is prefetched, and may be NULL. */
    void (*attend)(const tile_queries *q, const uint16_t *tile, const uint16_t *next_tile);
    /* For tiles by entry. The side at `offset_bytes` of each entry becomes a row of floats. */
    void (*expand)(const tile_side *side, entry_list list, size_t offset_bytes, float *rows);
    /* scores[query * TILE_KEYS + key], for all LIST_KEYS; those past the rows mean nothing. */
    void (*score_list)(const list_job *job, const float *queries, float *scores);
    /* The softmax of one query's first `n_keys` scores alone, which become its weights. */
    void (*weigh_list)(float scores[TILE_KEYS], size_t n_keys, softmax_state *out);
    /* outputs[query][width] += weights[query * TILE_KEYS + key] * the key's row, key by key. */
    void (*gather_list)(const list_job *job, const float *weights, bool overwrite, float *outputs);
    /* Takes a strip of a head's state, [key_width][width], through one row. `to` may be `from`. */
    void (*delta_rule)(const delta_row *row, const float *from, float *to, float *out);
    /* The same for Mamba-2, whose state takes in the whole value, whatever it recalls. */
    void (*scan_rule)(const delta_row *row, const float *from, float *to, float *out);
} kernels;

extern const kernels kernels_scalar;
