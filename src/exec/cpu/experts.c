/* experts.c: grouping and mixing. A *routed row* is one row at one of its experts. These
 * are sorted by expert, and then go through the same matrix stages as rows do. */
#include "exec/cpu/experts.h"

#include "exec/cpu/matmul.h"

typedef struct {
    const workspace *ws;
    const op *op;
    const op_weights *weights;
    size_t n_used;
    float_rows outputs;
    row_slices slices; /* of the result */
} experts_job;

/* SIZE_MAX for a negative index, which stands for an expert that a device computes. */
static size_t chosen_expert(const workspace *ws, const experts_job *job, size_t choice) {
    const float_rows routes = workspace_view(ws, job->op->experts.route);
    const float expert = float_rows_at(routes, choice / job->n_used)[choice % job->n_used];
    ASSERT(expert < (float)op_expert_count(job->op));
    return expert >= 0 ? (size_t)expert : SIZE_MAX;
}

/* A counting sort, which gives each choice its routed row and each expert its blocks. */
static void assign_routed_rows(workspace *ws, const experts_job *job) {
    const size_t n_choices = ws->n_rows * job->n_used;
    const size_t n_experts = op_expert_count(job->op);
    size_t *next_routed_rows = ws->expert_counts;
    memset(next_routed_rows, 0, n_experts * sizeof *next_routed_rows);
    for (size_t i = 0; i < n_choices; i++) {
        ws->routed_rows[i] = chosen_expert(ws, job, i);
        if (ws->routed_rows[i] != SIZE_MAX) {
            next_routed_rows[ws->routed_rows[i]]++;
        }
    }
    matmul_clear_blocks(ws);
    for (size_t expert = 0; expert < n_experts; expert++) {
        next_routed_rows[expert] = matmul_add_blocks(ws, expert, next_routed_rows[expert]);
    }
    for (size_t i = 0; i < n_choices; i++) {
        if (ws->routed_rows[i] != SIZE_MAX) {
            ws->routed_rows[i] = next_routed_rows[ws->routed_rows[i]]++;
        }
    }
}

static void gather_task(void *context, size_t row, size_t thread) {
    (void)thread;
    const experts_job *job = context;
    const workspace *ws = job->ws;
    const unsigned form_bits = matmul_form_bit(&job->weights->feed_forward.gate) |
                               matmul_form_bit(&job->weights->feed_forward.up);
    size_t prepared = SIZE_MAX;
    for (size_t rank = 0; rank < job->n_used; rank++) {
        const size_t routed_row = ws->routed_rows[row * job->n_used + rank];
        if (routed_row != SIZE_MAX && prepared != SIZE_MAX) {
            matmul_copy_row(ws, form_bits, prepared, routed_row, job->op->src.width);
        } else if (routed_row != SIZE_MAX) {
            matmul_prepare_row(ws, form_bits, routed_row,
                               float_rows_at(workspace_view(ws, job->op->src), row),
                               job->op->src.width);
            prepared = routed_row;
        }
    }
}

static void mix_task(void *context, size_t task, size_t thread) {
    (void)thread;
    const experts_job *job = context;
    const workspace *ws = job->ws;
    const row_slice slice = slices_at(job->slices, task);
    const size_t row = slice.row;
    const size_t width = slice.end - slice.begin;
    const float *shares =
        float_rows_at(workspace_view(ws, route_weights(job->op->experts.route)), row);
    float *sum = float_rows_at(workspace_view(ws, job->op->dst), row) + slice.begin;
    bool has_sum = job->op->accumulate;
    for (size_t rank = 0; rank < job->n_used; rank++) {
        const size_t routed_row = ws->routed_rows[row * job->n_used + rank];
        if (routed_row != SIZE_MAX) {
            ws->kernels->scale(float_rows_at(job->outputs, routed_row) + slice.begin, shares[rank],
                               NULL, has_sum, width, sum);
            has_sum = true;
        }
    }
    if (!has_sum) {
        memset(sum, 0, width * sizeof *sum);
    }
}

void experts_run(workspace *ws, size_t op_index) {
    const op *o = &ws->prog->ops[op_index];
    experts_job job = {ws,
                       o,
                       weights_of_op(ws->weights, op_index),
                       o->experts.n_used,
                       float_rows_over(ws->expert_outputs, o->dst.width),
                       slices_cut(ws, ws->n_rows, o->dst.width, CHUNK_VALUES)};
    assign_routed_rows(ws, &job);
    pool_run(ws->workers, ws->n_rows, gather_task, &job);
    matmul_feed_forward(ws, &job.weights->feed_forward, o->experts.activation, o->experts.limit,
                        job.outputs, false);
    pool_run(ws->workers, slices_count(job.slices), mix_task, &job);
    matmul_use_rows(ws);
}
