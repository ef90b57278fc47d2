/* workspace.h: all that a forward pass reads and writes, sized once for the largest step.
 * The engine thread fills it between stages; the tasks of one stage write parts that do not meet.
 */
#pragma once
#include "cpu/kernels.h"
#include "cpu/kv.h"
#include "cpu/region.h"
#include "cpu/weights.h"

/* Attention sums each stretch of this many keys on its own, and then joins them in order. */
enum { SEGMENT_KEYS = 1024 };

typedef struct {
    float *values; /* [n_rows][stride] */
    size_t stride;
} float_rows;

typedef struct {
    ledger_entry entry;
    size_t position;
} step_row;

/* Room for the running attention of some queries. */
typedef struct {
    softmax_state *states;
    float *outputs; /* [n_queries][value_stride] */
} attention_sums;

/* One thread's own. */
typedef struct {
    float *sums[2]; /* [MAX_PANEL_ROWS][PANEL_WIDTH] */
    float *row;     /* as wide as an embedding */
    float *queries; /* [MAX_TILE_QUERIES][head_width] */
    attention_sums total, segment;
} thread_scratch;

typedef struct {
    const program *prog;
    const kernels *kernels;
    const weights *weights;
    const kv_pool *kv;
    pool *workers;

    const exec_item *items;
    size_t n_items;
    step_row *rows;
    size_t n_rows; /* shrinks at OP_KEEP_OUTPUTS */

    region memory;
    float_rows *buffers;
    float_rows hidden;                 /* inside a feed-forward */
    uint8_t *inputs[INPUT_FORM_COUNT]; /* what the next matrices multiply */
    float_rows *turns;                 /* for each rope table: a row's cosines, then its sines */
    thread_scratch *threads;
    attention_sums parts; /* of segments that were summed by separate tasks */
    size_t max_parts;
    struct item_plan *item_plans; /* [max_sequences + 1] */
} workspace;

/* How one item's attention is shared out. */
typedef struct item_plan {
    size_t first_row;
    size_t first_task;
    size_t first_part;
    size_t n_blocks; /* of queries, for each KV head */
    size_t n_splits; /* tasks for each block: 1, or one for each segment */
} item_plan;

static inline float *float_rows_at(float_rows rows, size_t row) {
    return rows.values + row * rows.stride;
}

static inline float_rows workspace_view(const workspace *ws, operand o) {
    return (float_rows){ws->buffers[o.buffer].values + o.offset, ws->buffers[o.buffer].stride};
}

size_t workspace_plan_bytes(const program *prog, const exec_limits *limits);
/* Takes the memory for `ws->prog`. Release it with region_release. */
MUST_USE error_code workspace_reserve(workspace *ws, const exec_limits *limits, error_info *err);
