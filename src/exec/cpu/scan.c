/* scan.c: the tasks of OP_SCAN, one for each head, and the replay of drafts.
 *
 * Drafts run on a copy of one strip at a time, so rejecting them costs nothing. A row of the tape
 * is the op's inputs, [x | B | C | steps]. */
#include "exec/cpu/scan.h"

typedef struct {
    const workspace *ws;
    const op *op;
    const op_weights *weights;
    const recurrent_shape *shape;
    size_t item, n_drafts; /* of a replay */
} scan;

static scan scan_of(const workspace *ws, size_t op_index) {
    const op *o = &ws->prog->ops[op_index];
    return (scan){ws, o, weights_of_op(ws->weights, op_index),
                  .shape = &ws->prog->states[o->scan.state]};
}

static float *row_of(const scan *s, operand o, size_t item, size_t row) {
    return float_rows_at(workspace_view(s->ws, o), s->ws->item_starts[item].row + row);
}

static float *tape_row(const scan *s, size_t item, size_t draft) {
    return workspace_tape_row(s->ws, item, draft, s->op->scan.state);
}

/* The strip of a head that starts at value `column`. NULL before the sequence has begun. */
static float *strip_of(const scan *s, size_t item, bool next, size_t head, size_t column) {
    float *all =
        state_recurrent(s->ws->store, s->ws->items[item].sequence, s->op->scan.state, next);
    return all != NULL ? all + (head * s->shape->value_width + column) * s->shape->key_width : NULL;
}

static delta_row strip_row(const scan *s, const float *inputs, const float *steps, size_t head,
                           size_t column) {
    const recurrent_shape *shape = s->shape;
    const size_t group = head / (shape->n_value_heads / shape->n_key_heads);
    const float *keys = inputs + shape->n_value_heads * shape->value_width;
    float step = steps[head] + s->weights->scan.step_bias[head];
    s->ws->kernels->activate(ACTIVATION_SOFTPLUS, &step, NULL, 1, &step);
    return (delta_row){
        .key_width = shape->key_width,
        .width = size_min(MAX_STRIP_WIDTH, shape->value_width - column),
        .q = keys + (shape->n_key_heads + group) * shape->key_width,
        .k = keys + group * shape->key_width,
        .v = inputs + head * shape->value_width + column,
        .decay = s->ws->kernels->exponential(s->weights->scan.decay_rate[head] * step),
        .strength = step,
    };
}

static void scan_task(void *context, size_t task, size_t thread) {
    const scan *s = context;
    const size_t item = task / s->shape->n_value_heads;
    const size_t head = task % s->shape->n_value_heads;
    const size_t width = s->shape->value_width;
    const size_t n_rows = ledger_range_count(s->ws->items[item].rows);
    const size_t n_sure = n_rows - s->ws->items[item].n_drafts;
    const bool is_new = strip_of(s, item, false, head, 0) == NULL;
    if (is_new) {
        memset(strip_of(s, item, true, head, 0), 0, s->shape->key_width * width * sizeof(float));
    }
    for (size_t column = 0; column < width; column += MAX_STRIP_WIDTH) {
        const float *from = strip_of(s, item, is_new, head, column);
        float *next = strip_of(s, item, true, head, column);
        for (size_t row = 0; row < n_rows; row++) {
            const delta_row in = strip_row(s, row_of(s, s->op->src, item, row),
                                           row_of(s, s->op->scan.steps, item, row), head, column);
            float *to = row < n_sure ? next : s->ws->threads[thread].strip;
            float *out = row_of(s, s->op->dst, item, row) + head * width + column;
            s->ws->kernels->scan_rule(&in, from, to, out);
            s->ws->kernels->scale(in.v, s->weights->scan.skip[head], NULL, true, in.width, out);
            from = to;
        }
    }
}

static void write_tape(const scan *s, size_t item) {
    const operand src = s->op->src;
    const operand steps = s->op->scan.steps;
    const size_t n_drafts = s->ws->items[item].n_drafts;
    const size_t n_sure = ledger_range_count(s->ws->items[item].rows) - n_drafts;
    for (size_t draft = 0; draft < n_drafts; draft++) {
        float *tape = tape_row(s, item, draft);
        memcpy(tape, row_of(s, src, item, n_sure + draft), src.width * sizeof *tape);
        memcpy(tape + src.width, row_of(s, steps, item, n_sure + draft),
               steps.width * sizeof *tape);
    }
}

void scan_run(const workspace *ws, size_t op_index) {
    scan s = scan_of(ws, op_index);
    ASSERT(s.shape->value_width % SUM_LANES == 0);
    for (size_t item = 0; item < ws->n_items; item++) {
        write_tape(&s, item);
    }
    pool_run(ws->workers, ws->n_items * s.shape->n_value_heads, scan_task, &s);
}

static void replay_task(void *context, size_t head, size_t thread) {
    (void)thread;
    const scan *s = context;
    for (size_t column = 0; column < s->shape->value_width; column += MAX_STRIP_WIDTH) {
        float *strip = strip_of(s, s->item, true, head, column);
        for (size_t draft = 0; draft < s->n_drafts; draft++) {
            const float *tape = tape_row(s, s->item, draft);
            const delta_row in = strip_row(s, tape, tape + s->op->src.width, head, column);
            float unused[MAX_STRIP_WIDTH];
            s->ws->kernels->scan_rule(&in, strip, strip, unused);
        }
    }
}

void scan_replay(const workspace *ws, size_t item, size_t n_drafts) {
    for (size_t i = 0; n_drafts > 0 && i < ws->prog->n_ops; i++) {
        if (ws->prog->ops[i].kind == OP_SCAN) {
            scan s = scan_of(ws, i);
            s.item = item;
            s.n_drafts = n_drafts;
            pool_run(ws->workers, s.shape->n_value_heads, replay_task, &s);
        }
    }
}
