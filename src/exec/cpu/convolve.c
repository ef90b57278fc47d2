/* convolve.c: the tasks of OP_CONVOLVE. Its state is the last rows of its input, the oldest first.
 * Drafts leave theirs on the tape. */
#include "exec/cpu/convolve.h"

enum { TASK_CHANNELS = 512 };

typedef struct {
    const workspace *ws;
    const op *op;
    const float *taps; /* [taps][channels] */
    const float *bias; /* or NULL */
    size_t n_kept;     /* rows of state */
    size_t n_slices;   /* tasks for each item */
} convolution;

static convolution convolution_of(const workspace *ws, size_t op_index) {
    const op *o = &ws->prog->ops[op_index];
    const op_weights *w = weights_of_op(ws->weights, op_index);
    return (convolution){ws,
                         o,
                         w->convolve.taps,
                         w->convolve.bias,
                         ws->prog->states[o->convolve.state].conv_taps - 1,
                         size_div_up(o->src.width, TASK_CHANNELS)};
}

static float *kept_rows(const convolution *c, size_t item, bool next) {
    return state_recurrent(c->ws->store, c->ws->items[item].sequence, c->op->convolve.state, next);
}

static float *tape_row(const convolution *c, size_t item, size_t draft) {
    return workspace_tape_row(c->ws, item, draft, c->op->convolve.state);
}

static float *row_of(const convolution *c, operand o, size_t item, size_t row) {
    return float_rows_at(workspace_view(c->ws, o), c->ws->item_starts[item].row + row);
}

/* From `column` on, row `index` of the kept rows followed by the item's. */
static const float *input_at(const convolution *c, size_t item, const float *kept, size_t index,
                             size_t column) {
    static const float before_sequence[TASK_CHANNELS] = {0};
    if (index >= c->n_kept) {
        return row_of(c, c->op->src, item, index - c->n_kept) + column;
    }
    return kept != NULL ? kept + index * c->op->src.width + column : before_sequence;
}

static void convolve_task(void *context, size_t task, size_t thread) {
    (void)thread;
    const convolution *c = context;
    const kernels *k = c->ws->kernels;
    const size_t n_channels = c->op->src.width;
    const size_t item = task / c->n_slices;
    const size_t column = task % c->n_slices * TASK_CHANNELS;
    const size_t width = size_min(TASK_CHANNELS, n_channels - column);
    const size_t n_rows = ledger_range_count(c->ws->items[item].rows);
    const size_t n_sure = n_rows - c->ws->items[item].n_drafts;
    const float *kept = kept_rows(c, item, false);

    for (size_t row = 0; row < n_rows; row++) {
        float *out = row_of(c, c->op->dst, item, row) + column;
        for (size_t tap = 0; tap < c->op->convolve.weights->dims[0]; tap++) {
            k->scale(input_at(c, item, kept, row + tap * c->op->convolve.dilation, column), 1.0f,
                     c->taps + tap * n_channels + column, tap > 0, width, out);
        }
        if (c->bias != NULL) {
            k->add(c->bias + column, width, out);
        }
        k->activate(ACTIVATION_SILU, out, NULL, width, out);
        if (row >= n_sure) {
            memcpy(tape_row(c, item, row - n_sure) + column,
                   row_of(c, c->op->src, item, row) + column, width * sizeof *out);
        }
    }
    float *next = kept_rows(c, item, true) + column;
    for (size_t i = 0; i < c->n_kept; i++) {
        memcpy(next + i * n_channels, input_at(c, item, kept, n_sure + i, column),
               width * sizeof *next);
    }
}

void convolve_run(const workspace *ws, size_t op_index) {
    convolution c = convolution_of(ws, op_index);
    pool_run(ws->workers, ws->n_items * c.n_slices, convolve_task, &c);
}

static void replay(const convolution *c, size_t item, size_t n_drafts) {
    const size_t n_channels = c->op->src.width;
    float *next = kept_rows(c, item, true);
    for (size_t i = 0, index = n_drafts; i < c->n_kept; i++, index++) {
        memcpy(next + i * n_channels,
               index < c->n_kept ? next + index * n_channels : tape_row(c, item, index - c->n_kept),
               n_channels * sizeof *next);
    }
}

void convolve_replay(const workspace *ws, size_t item, size_t n_drafts) {
    for (size_t i = 0; n_drafts > 0 && i < ws->prog->n_ops; i++) {
        if (ws->prog->ops[i].kind == OP_CONVOLVE) {
            const convolution c = convolution_of(ws, i);
            replay(&c, item, n_drafts);
        }
    }
}
