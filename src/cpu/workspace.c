/* workspace.c: sizes a workspace from a program, and lays it out. */
#include "cpu/workspace.h"

/* Steps of up to this many rows in all can have their attention split at the full context. */
enum { SPLIT_ROWS = 16 };

/* The widest of each kind, over all ops. */
typedef struct {
    size_t inputs[INPUT_FORM_COUNT];
    size_t hidden;
    size_t embedding;
    size_t value_stride;
    size_t n_heads;
} extents;

static void widen(size_t *most, size_t n) {
    *most = size_max(*most, n);
}

static void widen_inputs(extents *most, projection p) {
    if (p.weight != NULL) {
        widen(&most->inputs[input_form_of(p.weight->type)], p.weight->dims[0]);
    }
}

static extents find_extents(const program *prog) {
    extents most = {0};
    for (const op *o = prog->ops; o < prog->ops + prog->n_ops; o++) {
        if (o->kind == OP_EMBED) {
            widen(&most.embedding, o->dst.width);
        } else if (o->kind == OP_MATMUL) {
            widen_inputs(&most, o->matmul);
        } else if (o->kind == OP_FEED_FORWARD) {
            widen_inputs(&most, o->feed_forward.gate);
            widen_inputs(&most, o->feed_forward.up);
            widen_inputs(&most, o->feed_forward.down);
            widen(&most.hidden, o->feed_forward.down.weight->dims[0]);
        } else if (o->kind == OP_ATTENTION) {
            widen(&most.value_stride,
                  tile_value_stride(prog->caches[o->attention.cache].head_width));
            widen(&most.n_heads, o->attention.n_heads);
        }
    }
    return most;
}

/* An odd number of cache lines to a row, so that a column does not fall into one cache set. */
static float_rows take_rows(region *memory, size_t n_rows, size_t width) {
    const size_t stride = size_round_up(width, PANEL_WIDTH) + 16;
    return (float_rows){region_take(memory, n_rows, stride * sizeof(float)), stride};
}

static attention_sums take_sums(region *memory, size_t n_queries, size_t value_stride) {
    attention_sums sums;
    sums.states = region_take(memory, n_queries, sizeof *sums.states);
    sums.outputs = region_take(memory, n_queries, value_stride * sizeof *sums.outputs);
    return sums;
}

static thread_scratch take_scratch(region *memory, const extents *most) {
    thread_scratch scratch;
    for (size_t i = 0; i < COUNT_OF(scratch.sums); i++) {
        scratch.sums[i] = region_take(memory, MAX_PANEL_ROWS, PANEL_WIDTH * sizeof(float));
    }
    scratch.row = region_take(memory, most->embedding, sizeof(float));
    scratch.queries = region_take(memory, MAX_TILE_QUERIES, most->value_stride * sizeof(float));
    scratch.total = take_sums(memory, MAX_TILE_QUERIES, most->value_stride);
    scratch.segment = take_sums(memory, MAX_TILE_QUERIES, most->value_stride);
    return scratch;
}

static void carve(workspace *ws, const exec_limits *limits) {
    const program *prog = ws->prog;
    const extents most = find_extents(prog);
    const size_t n_rows = limits->max_step_rows;
    region *memory = &ws->memory;
    const bool measuring = memory->base == NULL;

    ws->rows = region_take(memory, n_rows, sizeof *ws->rows);
    ws->item_plans = region_take(memory, limits->max_sequences + 1, sizeof *ws->item_plans);
    ws->threads = region_take(memory, limits->n_threads, sizeof *ws->threads);
    ws->turns = region_take(memory, prog->n_ropes, sizeof *ws->turns);
    ws->buffers = region_take(memory, prog->n_buffers, sizeof *ws->buffers);
    for (size_t i = 0; i < limits->n_threads; i++) {
        const thread_scratch scratch = take_scratch(memory, &most);
        if (!measuring) {
            ws->threads[i] = scratch;
        }
    }
    for (size_t i = 0; i < prog->n_ropes; i++) {
        const float_rows turns = take_rows(memory, n_rows, 4 * prog->ropes[i].n_pairs);
        if (!measuring) {
            ws->turns[i] = turns;
        }
    }
    for (size_t i = 0; i < prog->n_buffers; i++) {
        const float_rows buffer =
            take_rows(memory, i == prog->logits.buffer ? limits->max_step_logits : n_rows,
                      prog->buffer_widths[i]);
        if (!measuring) {
            ws->buffers[i] = buffer;
        }
    }
    ws->hidden = take_rows(memory, n_rows, most.hidden);
    for (input_form form = 0; form < INPUT_FORM_COUNT; form++) {
        ws->inputs[form] = region_take(
            memory, n_rows, size_div_up(most.inputs[form], CHUNK_VALUES) * input_chunk_bytes(form));
    }
    ws->max_parts = size_div_up(limits->context_tokens, SEGMENT_KEYS) * most.n_heads * SPLIT_ROWS;
    ws->parts = take_sums(memory, ws->max_parts, most.value_stride);
}

size_t workspace_plan_bytes(const program *prog, const exec_limits *limits) {
    workspace plan = {.prog = prog};
    carve(&plan, limits);
    return plan.memory.n_bytes;
}

error_code workspace_reserve(workspace *ws, const exec_limits *limits, error_info *err) {
    carve(ws, limits);
    TRY(region_reserve(&ws->memory, "activations", err));
    carve(ws, limits);
    return ERROR_NONE;
}
