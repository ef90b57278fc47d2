/* deltanet.c: the convolution and the recurrence of a DeltaNet layer, and the replay of drafts.
 *
 * Drafts run on a copy of one strip at a time, so rejecting them costs nothing. A row of the tape
 * is [raw inputs | convolved inputs | decay and strength of each head]: enough to run it again. */
#include "exec/cpu/deltanet.h"

#include "exec/numerics/elements.h"

#define UNIT_LENGTH_EPSILON 1e-6f

typedef struct {
    const workspace *ws;
    const op *op;
    const op_weights *weights;
    const recurrent_shape *shape;
    size_t n_channels;
    float_rows mixed;
} layer;

static layer layer_of(const workspace *ws, size_t op_index) {
    const op *o = &ws->prog->ops[op_index];
    const recurrent_shape *shape = &ws->prog->states[o->deltanet.state];
    return (layer){ws,
                   o,
                   weights_of_op(ws->weights, op_index),
                   shape,
                   recurrent_channels(shape),
                   float_rows_over(ws->hidden, deltanet_mixed_width(shape))};
}

static size_t sure_count(const exec_item *item) {
    return ledger_range_count(item->rows) - item->n_drafts;
}

static float *floats_of(const layer *l, size_t item, bool next) {
    return state_recurrent(l->ws->store, l->ws->items[item].sequence, l->op->deltanet.state, next);
}

static size_t history_offset(const layer *l, size_t row) {
    return l->shape->n_value_heads * l->shape->key_width * l->shape->value_width +
           row * l->n_channels;
}

static float *tape_row(const layer *l, size_t item, size_t draft) {
    return workspace_tape_row(l->ws, item, draft, l->op->deltanet.state);
}

/* The convolved inputs of an item's row. */
static float *mixed_row(const layer *l, size_t item, size_t row) {
    const size_t n_sure = sure_count(&l->ws->items[item]);
    return row < n_sure ? float_rows_at(l->mixed, l->ws->item_starts[item].row + row)
                        : tape_row(l, item, row - n_sure) + l->n_channels;
}

static float *operand_row(const layer *l, operand o, size_t item, size_t row) {
    return float_rows_at(workspace_view(l->ws, o), l->ws->item_starts[item].row + row);
}

/* Row `index` of the remembered inputs followed by the item's; NULL before the sequence began. */
static const float *raw_row(const layer *l, size_t item, const float *committed, size_t index) {
    const size_t n_remembered = l->shape->conv_taps - 1;
    if (index >= n_remembered) {
        return operand_row(l, l->op->src, item, index - n_remembered);
    }
    return committed != NULL ? committed + history_offset(l, index) : NULL;
}

static size_t conv_head_count(const layer *l) {
    return 2 * l->shape->n_key_heads + l->shape->n_value_heads;
}

/* The weights of one tap, from `channel` on. */
static const float *tap_weights(const layer *l, size_t tap, size_t channel) {
    const float *const parts[] = {l->weights->deltanet.taps, l->weights->deltanet.key_taps,
                                  l->weights->deltanet.value_taps};
    const size_t width = parts[1] != NULL ? l->n_channels / COUNT_OF(parts) : l->n_channels;
    return parts[channel / width] + tap * width + channel % width;
}

static void convolve_head(const layer *l, size_t item, size_t head) {
    const kernels *k = l->ws->kernels;
    const recurrent_shape *s = l->shape;
    const size_t n_keyed = size_min(head, 2 * s->n_key_heads);
    const size_t begin = n_keyed * s->key_width + (head - n_keyed) * s->value_width;
    const bool is_value = head >= 2 * s->n_key_heads;
    const size_t width = is_value ? s->value_width : s->key_width;
    /* Unit length is an RMS norm over the root of the width; a query gets that factor twice. */
    const float root = 1.0f / sqrtf((float)width);
    const norm_terms unit = {.epsilon = UNIT_LENGTH_EPSILON / (float)width,
                             .scale = head < s->n_key_heads ? root * root : root};
    const float *committed = floats_of(l, item, false);
    const size_t n_sure = sure_count(&l->ws->items[item]);

    for (size_t row = 0; row < ledger_range_count(l->ws->items[item].rows); row++) {
        float *out = mixed_row(l, item, row) + begin;
        memset(out, 0, width * sizeof *out);
        for (size_t tap = 0; tap < s->conv_taps; tap++) {
            const float *raw = raw_row(l, item, committed, row + tap);
            if (raw != NULL) {
                k->scale(raw + begin, 1.0f, tap_weights(l, tap, begin), true, width, out);
            }
        }
        k->activate(ACTIVATION_SILU, out, NULL, width, out);
        if (!is_value) {
            k->normalize(&unit, out, width, out);
        }
        if (row >= n_sure) {
            memcpy(tape_row(l, item, row - n_sure) + begin,
                   operand_row(l, l->op->src, item, row) + begin, width * sizeof *out);
        }
    }
    for (size_t i = 0; i + 1 < s->conv_taps; i++) {
        float *kept = floats_of(l, item, true) + history_offset(l, i) + begin;
        const float *raw = raw_row(l, item, committed, n_sure + i);
        if (raw != NULL) {
            memcpy(kept, raw + begin, width * sizeof *kept);
        } else {
            memset(kept, 0, width * sizeof *kept);
        }
    }
}

static float *gates_of(const layer *l, size_t item, size_t row, size_t head) {
    return mixed_row(l, item, row) + l->n_channels + 2 * head;
}

static float *decays_of(const layer *l, size_t item, size_t row, size_t head) {
    return gates_of(l, item, row, l->shape->n_value_heads) + head * l->shape->key_width;
}

static void compute_decays(const layer *l, size_t item, size_t row, size_t head) {
    const kernels *k = l->ws->kernels;
    const size_t n = l->shape->key_width;
    const float rate = l->weights->deltanet.decay_rate[head];
    const float lowest = l->op->deltanet.lowest_log_decay;
    float *decays = decays_of(l, item, row, head);
    memcpy(decays, operand_row(l, l->op->deltanet.a, item, row) + head * n, n * sizeof *decays);
    k->add(l->weights->deltanet.a_bias + head * n, n, decays);
    if (lowest != 0) {
        k->scale(decays, -rate, NULL, false, n, decays);
    }
    k->activate(lowest != 0 ? ACTIVATION_SIGMOID : ACTIVATION_SOFTPLUS, decays, NULL, n, decays);
    k->scale(decays, lowest != 0 ? lowest : rate, NULL, false, n, decays);
    k->activate(ACTIVATION_EXP, decays, NULL, n, decays);
}

static float decay_of_head(const layer *l, size_t item, size_t row, size_t head) {
    const double a = (double)operand_row(l, l->op->deltanet.a, item, row)[head] +
                     l->weights->deltanet.a_bias[head];
    const double softplus = a > 30 ? a : fp_log(1 + fp_exp(a));
    return (float)fp_exp(l->weights->deltanet.decay_rate[head] * softplus);
}

static void compute_gates(const layer *l, size_t item, size_t row, size_t head) {
    const double b = operand_row(l, l->op->deltanet.b, item, row)[head];
    float *gates = gates_of(l, item, row, head);
    if (l->shape->decays_by_channel) {
        compute_decays(l, item, row, head);
    }
    gates[0] = l->shape->decays_by_channel ? 1 : decay_of_head(l, item, row, head);
    gates[1] = (float)(1 / (1 + fp_exp(-b)));
}

/* The strip of a head that starts at value `column`. */
static size_t strip_offset(const layer *l, size_t head, size_t column) {
    return (head * l->shape->value_width + column) * l->shape->key_width;
}

static delta_row strip_row(const layer *l, size_t item, size_t row, size_t head, size_t column) {
    const recurrent_shape *s = l->shape;
    const size_t key_head = l->op->deltanet.heads_tiled
                                ? head % s->n_key_heads
                                : head / (s->n_value_heads / s->n_key_heads);
    const float *mixed = mixed_row(l, item, row);
    const float *gates = gates_of(l, item, row, head);
    return (delta_row){
        .key_width = s->key_width,
        .width = size_min(MAX_STRIP_WIDTH, s->value_width - column),
        .q = mixed + key_head * s->key_width,
        .k = mixed + (s->n_key_heads + key_head) * s->key_width,
        .v = mixed + 2 * s->n_key_heads * s->key_width + head * s->value_width + column,
        .decay = gates[0],
        .strength = gates[1],
        .decays = s->decays_by_channel ? decays_of(l, item, row, head) : NULL,
    };
}

/* A head of the convolution, and the gates that go with a head of values. */
static void prepare_task(void *context, size_t task, size_t thread) {
    (void)thread;
    const layer *l = context;
    const size_t item = task / conv_head_count(l);
    const size_t head = task % conv_head_count(l);
    convolve_head(l, item, head);
    const size_t n_keyed = 2 * l->shape->n_key_heads;
    const size_t n_rows = head >= n_keyed ? ledger_range_count(l->ws->items[item].rows) : 0;
    for (size_t row = 0; row < n_rows; row++) {
        compute_gates(l, item, row, head - n_keyed);
    }
}

static size_t strips_per_head(const layer *l) {
    return size_div_up(l->shape->value_width, MAX_STRIP_WIDTH);
}

static void recur_task(void *context, size_t task, size_t thread) {
    const layer *l = context;
    const recurrent_shape *s = l->shape;
    const size_t item = task / strips_per_head(l) / s->n_value_heads;
    const size_t head = task / strips_per_head(l) % s->n_value_heads;
    const size_t column = task % strips_per_head(l) * MAX_STRIP_WIDTH;
    const size_t n_sure = sure_count(&l->ws->items[item]);
    const float *committed = floats_of(l, item, false);
    float *next = floats_of(l, item, true) + strip_offset(l, head, column);
    const float *from = committed != NULL ? committed + strip_offset(l, head, column) : next;
    if (committed == NULL) {
        const size_t width = size_min(MAX_STRIP_WIDTH, s->value_width - column);
        memset(next, 0, s->key_width * width * sizeof *next);
    }
    for (size_t row = 0; row < ledger_range_count(l->ws->items[item].rows); row++) {
        const delta_row inputs = strip_row(l, item, row, head, column);
        float *to = row < n_sure ? next : l->ws->threads[thread].strip;
        float *out = operand_row(l, l->op->dst, item, row) + head * s->value_width + column;
        l->ws->kernels->delta_rule(&inputs, from, to, out);
        from = to;
    }
}

void deltanet_run(const workspace *ws, size_t op_index) {
    layer l = layer_of(ws, op_index);
    ASSERT(l.shape->value_width % SUM_LANES == 0);
    pool_run(ws->workers, ws->n_items * conv_head_count(&l), prepare_task, &l);
    pool_run(ws->workers, ws->n_items * l.shape->n_value_heads * strips_per_head(&l), recur_task,
             &l);
}

typedef struct {
    layer layer;
    size_t item;
    size_t n_drafts;
} replay_job;

static void replay_task(void *context, size_t head, size_t thread) {
    (void)thread;
    const replay_job *job = context;
    const layer *l = &job->layer;
    const size_t n_sure = sure_count(&l->ws->items[job->item]);
    for (size_t column = 0; column < l->shape->value_width; column += MAX_STRIP_WIDTH) {
        float *strip = floats_of(l, job->item, true) + strip_offset(l, head, column);
        for (size_t row = n_sure; row < n_sure + job->n_drafts; row++) {
            const delta_row inputs = strip_row(l, job->item, row, head, column);
            float unused[MAX_STRIP_WIDTH];
            l->ws->kernels->delta_rule(&inputs, strip, strip, unused);
        }
    }
}

static void replay_history(const layer *l, size_t item, size_t n_drafts) {
    const size_t n_remembered = l->shape->conv_taps - 1;
    float *next = floats_of(l, item, true);
    for (size_t i = 0; i < n_remembered; i++) {
        const size_t index = i + n_drafts;
        const float *raw = index < n_remembered ? next + history_offset(l, index)
                                                : tape_row(l, item, index - n_remembered);
        memcpy(next + history_offset(l, i), raw, l->n_channels * sizeof *raw);
    }
}

void deltanet_replay(const workspace *ws, size_t item, size_t n_drafts) {
    for (size_t i = 0; n_drafts > 0 && i < ws->prog->n_ops; i++) {
        if (ws->prog->ops[i].kind == OP_DELTANET) {
            replay_job job = {layer_of(ws, i), item, n_drafts};
            pool_run(ws->workers, job.layer.shape->n_value_heads, replay_task, &job);
            replay_history(&job.layer, item, n_drafts);
        }
    }
}
