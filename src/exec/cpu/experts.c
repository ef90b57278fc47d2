/* experts.c: routing, grouping and mixing. A *routed row* is one row at one of its experts. These
 * are sorted by expert, and then go through the same matrix stages as rows do. */
#include "exec/cpu/experts.h"

#include "exec/cpu/matmul.h"
#include "exec/numerics/elements.h"

typedef struct {
    const workspace *ws;
    const op *op;
    const op_weights *weights;
    size_t n_used;
    float_rows outputs;
} experts_job;

static void route_task(void *context, size_t row, size_t thread) {
    (void)thread;
    const experts_job *job = context;
    const float *scores = float_rows_at(workspace_view(job->ws, job->op->experts.scores), row);
    expert_choice *best = job->ws->choices + row * job->n_used;
    size_t n_best = 0;
    for (size_t expert = 0; expert < job->op->experts.scores.width; expert++) {
        size_t rank = n_best;
        n_best = size_min(n_best + 1, job->n_used);
        for (; rank > 0 && scores[expert] > scores[best[rank - 1].expert]; rank--) {
            if (rank < n_best) {
                best[rank] = best[rank - 1];
            }
        }
        if (rank < n_best) {
            best[rank].expert = expert;
        }
    }
    float total = 0;
    for (size_t rank = 0; rank < n_best; rank++) {
        best[rank].weight = element_exp(scores[best[rank].expert] - scores[best[0].expert]);
        total += best[rank].weight;
    }
    const float *scales = job->weights->expert_scales;
    for (size_t rank = 0; rank < n_best; rank++) {
        best[rank].weight *= (scales != NULL ? scales[best[rank].expert] : 1.0f) / total;
    }
}

/* A counting sort, which gives each choice its routed row and each expert its blocks. */
static void assign_routed_rows(workspace *ws, size_t n_choices, size_t n_experts) {
    size_t *next_routed_rows = ws->expert_counts;
    memset(next_routed_rows, 0, n_experts * sizeof *next_routed_rows);
    for (size_t i = 0; i < n_choices; i++) {
        next_routed_rows[ws->choices[i].expert]++;
    }
    matmul_clear_blocks(ws);
    for (size_t expert = 0; expert < n_experts; expert++) {
        next_routed_rows[expert] = matmul_add_blocks(ws, expert, next_routed_rows[expert]);
    }
    for (size_t i = 0; i < n_choices; i++) {
        ws->choices[i].routed_row = next_routed_rows[ws->choices[i].expert]++;
    }
}

static void gather_task(void *context, size_t row, size_t thread) {
    (void)thread;
    const experts_job *job = context;
    const workspace *ws = job->ws;
    const unsigned form_bits = matmul_form_bit(&job->weights->feed_forward.gate) |
                               matmul_form_bit(&job->weights->feed_forward.up);
    for (size_t rank = 0; rank < job->n_used; rank++) {
        matmul_prepare_row(ws, form_bits, ws->choices[row * job->n_used + rank].routed_row,
                           float_rows_at(workspace_view(ws, job->op->src), row),
                           job->op->src.width);
    }
}

static void mix_task(void *context, size_t row, size_t thread) {
    (void)thread;
    const experts_job *job = context;
    const workspace *ws = job->ws;
    for (size_t rank = 0; rank < job->n_used; rank++) {
        const expert_choice *choice = &ws->choices[row * job->n_used + rank];
        ws->kernels->scale(float_rows_at(job->outputs, choice->routed_row), choice->weight, NULL,
                           rank > 0 || job->op->accumulate, job->op->dst.width,
                           float_rows_at(workspace_view(ws, job->op->dst), row));
    }
}

void experts_run(workspace *ws, size_t op_index) {
    const op *o = &ws->prog->ops[op_index];
    experts_job job = {ws, o, weights_of_op(ws->weights, op_index), o->experts.n_used,
                       float_rows_over(ws->expert_outputs, o->dst.width)};
    ASSERT(job.n_used > 0 && job.n_used <= o->experts.scores.width);
    pool_run(ws->workers, ws->n_rows, route_task, &job);
    assign_routed_rows(ws, ws->n_rows * job.n_used, o->experts.scores.width);
    pool_run(ws->workers, ws->n_rows, gather_task, &job);
    matmul_feed_forward(ws, &job.weights->feed_forward, o->experts.activation, job.outputs, false);
    pool_run(ws->workers, ws->n_rows, mix_task, &job);
    matmul_use_rows(ws);
}
