/* head_matmul.c: a matrix for each head. A head is to the matrix stages an expert that every row is
 * routed to. */
#include "exec/cpu/head_matmul.h"

#include "exec/cpu/matmul.h"

_Static_assert(STACKED_ROW_UNIT % PANEL_WIDTH == 0, "no panel spans two heads");

typedef struct {
    const workspace *ws;
    const op *op;
    const matrix *weights;
    size_t n_heads;
} head_job;

static float *head_in(const head_job *job, operand o, size_t row, size_t head) {
    return float_rows_at(workspace_view(job->ws, o), row) + head * (o.width / job->n_heads);
}

static void prepare_task(void *context, size_t routed_row, size_t thread) {
    (void)thread;
    const head_job *job = context;
    const op *o = job->op;
    const size_t head = routed_row / job->ws->n_rows;
    const size_t row = routed_row % job->ws->n_rows;
    matmul_prepare_row(job->ws, matmul_form_bit(job->weights), routed_row,
                       head_in(job, o->src, row, head), job->weights->n_inputs);
    memcpy(head_in(job, o->dst, row, head) + job->weights->n_outputs,
           head_in(job, o->head_matmul.tails, row, head),
           o->head_matmul.tails.width / job->n_heads * sizeof(float));
}

void head_matmul_run(workspace *ws, size_t op_index) {
    const op *o = &ws->prog->ops[op_index];
    matrix heads = weights_of_op(ws->weights, op_index)->matmul;
    if (o->head_matmul.n_stacked > 0) {
        heads.expert_rows = heads.n_outputs /= o->head_matmul.n_stacked;
        heads.n_panels /= o->head_matmul.n_stacked;
    }
    head_job job = {ws, o, &heads, op_head_count(o)};
    matmul_clear_blocks(ws);
    for (size_t head = 0; head < job.n_heads; head++) {
        matmul_add_blocks(ws, head, ws->n_rows);
    }
    pool_run(ws->workers, ws->n_routed_rows, prepare_task, &job);
    const matmul_target target = {job.weights, workspace_view(ws, o->dst),
                                  .head_width = o->dst.width / job.n_heads};
    matmul_run(ws, &target, 1);
    matmul_use_rows(ws);
}
