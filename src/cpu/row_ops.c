/* row_ops.c: embedding, norms and rotary positions. */
#include "cpu/row_ops.h"

#include "base/fp.h"
#include "cpu/matmul.h"

typedef struct {
    const workspace *ws;
    row_stage stage;
} row_job;

bool row_ops_include(op_kind kind) {
    return kind == OP_EMBED || kind == OP_NORM || kind == OP_ROPE;
}

static void turns_task(void *context, size_t row, size_t thread) {
    (void)thread;
    const workspace *ws = ((const row_job *)context)->ws;
    for (size_t t = 0; t < ws->prog->n_ropes; t++) {
        const rope_table *table = &ws->prog->ropes[t];
        const bool halves = table->pairing == ROPE_HALVES;
        float *cosines = float_rows_at(ws->turns[t], row);
        float *sines = cosines + 2 * table->n_pairs;
        for (size_t pair = 0; pair < table->n_pairs; pair++) {
            /* In double: at position 200,000 a float angle is off by a hundredth of a radian. */
            double sine = 0;
            double cosine = 0;
            fp_sincos((double)ws->rows[row].position * table->frequencies[pair], &sine, &cosine);
            const size_t i = halves ? pair : 2 * pair;
            const size_t j = halves ? pair + table->n_pairs : 2 * pair + 1;
            cosines[i] = cosines[j] = (float)(cosine * table->magnitude);
            sines[j] = (float)(sine * table->magnitude);
            sines[i] = -sines[j];
        }
    }
}

void row_ops_prepare_turns(const workspace *ws) {
    pool_run(ws->workers, ws->n_rows, turns_task, &(row_job){.ws = ws});
}

static void look_up(const matrix *table, size_t index, float *out) {
    ASSERT(index < table->n_outputs);
    panel_decode(table->type, table->panels + index / PANEL_WIDTH * table->panel_bytes,
                 table->n_inputs, index % PANEL_WIDTH, out);
}

static void run_op(const workspace *ws, size_t op_index, size_t row, size_t thread) {
    const op *o = &ws->prog->ops[op_index];
    const op_weights *w = weights_of_op(ws->weights, op_index);
    float *dst = float_rows_at(workspace_view(ws, o->dst), row);
    if (o->kind == OP_EMBED) {
        look_up(&w->embed.tokens, ws->rows[row].entry, dst);
        if (o->embed.positions != NULL) {
            look_up(&w->embed.positions, ws->rows[row].position, ws->threads[thread].row);
            ws->kernels->add(ws->threads[thread].row, o->dst.width, dst);
        }
    } else if (o->kind == OP_NORM) {
        const float *src = float_rows_at(workspace_view(ws, o->src), row);
        for (size_t begin = 0; begin < o->dst.width; begin += o->norm.group_width) {
            ws->kernels->normalize(o->norm.kind, src + begin, o->norm.group_width, o->norm.epsilon,
                                   w->norm.weight, w->norm.bias, dst + begin);
        }
    } else {
        const rope_table *table = &ws->prog->ropes[o->rope.table];
        const float *cosines = float_rows_at(ws->turns[o->rope.table], row);
        for (size_t begin = 0; begin < o->dst.width; begin += o->rope.head_width) {
            ws->kernels->rotate(table->pairing, dst + begin, table->n_pairs, cosines,
                                cosines + 2 * table->n_pairs);
        }
    }
}

static void row_task(void *context, size_t row, size_t thread) {
    const row_job *job = context;
    const row_stage *stage = &job->stage;
    for (size_t i = stage->op_begin; i < stage->op_end; i++) {
        run_op(job->ws, i, row, thread);
    }
    if (stage->form_bits != 0) {
        matmul_prepare_row(job->ws, stage->form_bits, row, float_rows_at(stage->inputs, row),
                           stage->n_inputs);
    }
}

void row_ops_run(const workspace *ws, row_stage stage) {
    if (stage.op_begin < stage.op_end || stage.form_bits != 0) {
        pool_run(ws->workers, ws->n_rows, row_task, &(row_job){ws, stage});
    }
}
