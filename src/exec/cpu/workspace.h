/* workspace.h: all that a forward pass reads and writes, sized once for the largest step.
 * The engine thread fills it between stages; the tasks of one stage write parts that do not meet.
 */
#pragma once
#include <stdatomic.h>

#include "exec/cpu/weights.h"
#include "exec/numerics/kernels.h"
#include "exec/state/state.h"

/* Attention sums each stretch of this many keys on its own, and then joins them in order. */
enum { SEGMENT_KEYS = 1024 };

typedef struct {
    float *values; /* [n_rows][stride] */
    size_t stride;
} float_rows;

typedef struct {
    ledger_entry entry;
    ledger_axes position;
    const exec_item *item;
    size_t index; /* among the item's rows */
} step_row;

/* Where an item begins among the step's rows, logits and drafts. */
typedef struct {
    size_t row, logits, draft;
} item_start;

/* Up to MAX_PANEL_ROWS routed rows that meet the same matrix. Outside experts, they are the step's
 * rows. */
typedef struct {
    size_t first, n_rows;
    size_t expert;
} row_block;

/* Room for the running attention of some queries. */
typedef struct {
    softmax_state *states;
    float *outputs; /* [n_queries][the values' width] */
} attention_sums;

/* One thread's own. */
typedef struct {
    float *sums[2];    /* [MAX_PANEL_ROWS][PANEL_WIDTH] */
    float *row;        /* as wide as an embedding, a norm, or what routing needs */
    float *strip;      /* [key_width][MAX_STRIP_WIDTH] */
    uint8_t *queries;  /* [MAX_TILE_QUERIES][tile_query_bytes] */
    size_t queries_of; /* the first task of the running attention that has these queries */
    attention_sums total, segment;
    float *list_rows;   /* [LIST_KEYS][the widest side] */
    uint8_t *list_tile; /* a latent tile, of chosen blocks */
    float *list_scores; /* [MAX_CHOOSING_HEADS][TILE_KEYS] */
} thread_scratch;

/* The first failure of a step's tasks, whose thread then writes `err`. */
typedef struct {
    atomic_int code;
    error_info err;
} step_failure;

typedef struct {
    const program *prog;
    const kernels *kernels;
    const weights *weights;
    const state_store *store;
    const state_store *source_store; /* a companion's target's */
    pool *workers;
    size_t image_width;

    const pass *pass;
    const exec_item *items;
    size_t n_items;
    item_start *item_starts; /* and one more, for the totals */
    step_row *rows;
    size_t n_rows; /* shrinks at OP_KEEP_OUTPUTS */

    row_block *blocks;
    size_t n_blocks;
    size_t *routed_row_blocks; /* the block of each routed row */
    size_t n_routed_rows;

    region memory;
    float_rows *buffers;
    float *hidden;         /* inside a feed-forward or a DeltaNet */
    float *expert_outputs; /* by routed row */
    size_t *routed_rows;   /* [n_rows][n_used], in the order of each row's route */
    size_t *expert_counts;
    float_rows tape;                   /* [drafts of the step][the program's states] */
    uint8_t *inputs[INPUT_FORM_COUNT]; /* what the next matrices multiply */
    float_rows *rope_factors;          /* for each rope table: a row's cosines, then its sines */
    thread_scratch *threads;
    attention_sums parts; /* of segments that were summed by separate tasks */
    size_t max_parts;
    struct item_tasks *tasks_of_items; /* [max_sequences + 1] */
    float_rows block_scores;           /* [CHOOSE_ROWS][the context's blocks] */
    float_rows fresh_entries;          /* of the latest OP_COMPRESS */
    step_failure *failure;
} workspace;

/* How one item's attention is shared out. */
typedef struct item_tasks {
    size_t first_task;
    size_t first_part;
    size_t first_segment;
    size_t block_queries;
    size_t n_blocks;  /* of queries, for each KV head */
    size_t n_splits;  /* tasks for each block: 1, or one for each segment */
    size_t n_grouped; /* KV heads in a task */
} item_tasks;

/* An odd number of cache lines to a row, so that a column does not fall into one cache set. */
static inline size_t float_rows_stride(size_t width) {
    return size_round_up(width, PANEL_WIDTH) + 16;
}

static inline float_rows float_rows_over(float *values, size_t width) {
    return (float_rows){values, float_rows_stride(width)};
}

/* A row's convolved inputs, then the decay and strength of each head, then any decays by channel.
 */
static inline size_t deltanet_mixed_width(const recurrent_shape *shape) {
    return recurrent_channels(shape) +
           (2 + (shape->decays_by_channel ? shape->key_width : 0)) * shape->n_value_heads;
}

static inline float *float_rows_at(float_rows rows, size_t row) {
    return rows.values + row * rows.stride;
}

static inline float_rows workspace_view(const workspace *ws, operand o) {
    return (float_rows){ws->buffers[o.buffer].values + o.offset, ws->buffers[o.buffer].stride};
}

/* What an item's draft left for the op that has this state. */
static inline float *workspace_tape_row(const workspace *ws, size_t item, size_t draft,
                                        size_t state) {
    return float_rows_at(ws->tape,
                         (ws->item_starts[item].draft + draft) * ws->prog->n_states + state);
}

size_t workspace_plan_bytes(const program *prog, const exec_limits *limits);
/* Takes the memory for `ws->prog`. Release it with region_release. */
MUST_USE error_code workspace_reserve(workspace *ws, const exec_limits *limits, error_info *err);
