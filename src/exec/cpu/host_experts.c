/* host_experts.c: gathers the chosen ops into a program of their own, with their routes. */
#include "exec/cpu/host_experts.h"

#include "base/mem.h"
#include "exec/cpu/experts.h"
#include "exec/cpu/instruction_sets.h"
#include "exec/cpu/route.h"
#include "exec/numerics/panel.h"

enum { SRC, ROUTE, DST, LOGITS, BUFFER_COUNT };

struct host_experts {
    program prog;
    size_t widths[BUFFER_COUNT];
    op *ops;
    size_t *own_index; /* for each op of the whole program */
    weights *weights;
    workspace ws;
};

static operand take_operand(host_experts *h, size_t buffer, operand like) {
    h->widths[buffer] = size_max(h->widths[buffer], like.width);
    return (operand){buffer, 0, like.width};
}

static host_experts *gather(const program *prog, const bool *is_chosen) {
    host_experts *h = mem_alloc(1, sizeof *h);
    if (h == NULL) {
        return NULL;
    }
    h->ops = mem_alloc(prog->n_ops, sizeof *h->ops);
    h->own_index = mem_alloc(prog->n_ops, sizeof *h->own_index);
    if (h->ops == NULL || h->own_index == NULL) {
        host_experts_destroy(h);
        return NULL;
    }
    h->prog = (program){.ops = h->ops,
                        .buffer_widths = h->widths,
                        .n_buffers = BUFFER_COUNT,
                        .logits = {.buffer = LOGITS}};
    for (size_t i = 0; i < prog->n_ops; i++) {
        if (is_chosen[i]) {
            op o = prog->ops[i];
            ASSERT(o.kind == OP_EXPERTS && i > 0 && prog->ops[i - 1].kind == OP_ROUTE);
            h->ops[h->prog.n_ops++] = prog->ops[i - 1]; /* it runs on its caller's arrays */
            o.src = take_operand(h, SRC, o.src);
            o.experts.route = take_operand(h, ROUTE, o.experts.route);
            o.dst = take_operand(h, DST, o.dst);
            o.accumulate = false;
            h->own_index[i] = h->prog.n_ops;
            h->ops[h->prog.n_ops++] = o;
        }
    }
    h->ws.prog = &h->prog;
    return h;
}

error_code host_experts_plan(const program *prog, const bool *is_chosen, const exec_limits *limits,
                             exec_memory *out, error_info *err) {
    host_experts *h = gather(prog, is_chosen);
    if (h == NULL) {
        return error_memory(err);
    }
    out->scratch_bytes = workspace_plan_bytes(&h->prog, limits);
    const error_code code = weights_plan(&h->prog, limits, out, err);
    host_experts_destroy(h);
    return code;
}

static error_code load(host_experts *h, const exec_limits *limits, pool *workers, error_info *err) {
    TRY(kernels_select(os_env("LOCKSTEP_ISA"), &h->ws.kernels, err));
    TRY(workspace_reserve(&h->ws, limits, err));
    TRY(weights_create(&h->prog, limits, NULL, workers, &h->weights, err));
    h->ws.weights = h->weights;
    h->ws.workers = workers;
    return ERROR_NONE;
}

error_code host_experts_create(const program *prog, const bool *is_chosen,
                               const exec_limits *limits, pool *workers, host_experts **out,
                               error_info *err) {
    host_experts *h = gather(prog, is_chosen);
    const error_code code = h != NULL ? load(h, limits, workers, err) : error_memory(err);
    if (code != ERROR_NONE) {
        host_experts_destroy(h);
        return code;
    }
    *out = h;
    return ERROR_NONE;
}

void host_experts_destroy(host_experts *h) {
    if (h != NULL) {
        region_release(&h->ws.memory);
        weights_destroy(h->weights);
        mem_free(h->ops);
        mem_free(h->own_index);
        mem_free(h);
    }
}

typedef struct {
    const workspace *ws;
    size_t op_index;
    const float *scores;
    float *route;
} route_job;

static void route_task(void *context, size_t row, size_t thread) {
    const route_job *job = context;
    const workspace *ws = job->ws;
    const op *o = &ws->prog->ops[job->op_index];
    route_row(ws->kernels, o, weights_of_op(ws->weights, job->op_index),
              job->scores + row * o->src.width, ws->threads[thread].row,
              job->route + row * o->dst.width);
}

void host_experts_route(host_experts *h, size_t op_index, size_t n_rows, const float *scores,
                        float *route) {
    route_job job = {&h->ws, h->own_index[op_index] - 1, scores, NULL};
    job.route = route;
    pool_run(h->ws.workers, n_rows, route_task, &job);
}

static void fill(const workspace *ws, operand o, const float *values) {
    for (size_t row = 0; row < ws->n_rows; row++) {
        memcpy(float_rows_at(workspace_view(ws, o), row), values + row * o.width,
               o.width * sizeof *values);
    }
}

void host_experts_run(host_experts *h, size_t op_index, size_t n_rows, const float *src,
                      const float *route, float *dst) {
    const op *o = &h->ops[h->own_index[op_index]];
    h->ws.n_rows = n_rows;
    fill(&h->ws, o->src, src);
    fill(&h->ws, o->experts.route, route);
    experts_run(&h->ws, h->own_index[op_index]);
    for (size_t row = 0; row < n_rows; row++) {
        memcpy(dst + row * o->dst.width, float_rows_at(workspace_view(&h->ws, o->dst), row),
               o->dst.width * sizeof *dst);
    }
}

static void unpack_matrix(const matrix *m, expert_part what, uint8_t *rows) {
    const size_t row_bytes = m->panel_bytes / PANEL_WIDTH;
    const size_t end = m->n_panels * (what.part + 1) / what.n_parts;
    for (size_t panel = m->n_panels * what.part / what.n_parts; panel < end; panel++) {
        const size_t first = panel * PANEL_WIDTH;
        const size_t n_rows = size_min(PANEL_WIDTH, m->n_outputs - first);
        if (m->panels != NULL) {
            panel_unpack(m->type, m->panels + (what.expert * m->n_panels + panel) * m->panel_bytes,
                         m->n_inputs, n_rows, rows + first * row_bytes);
        } else {
            memcpy(rows + first * row_bytes,
                   m->rows + (what.expert * m->expert_rows + first) * row_bytes,
                   n_rows * row_bytes);
        }
    }
}

void host_experts_unpack(const host_experts *h, expert_part what, uint8_t *rows) {
    const size_t index = h->own_index[what.op_index];
    const op_info info = op_describe(&h->ops[index]);
    for (size_t i = 0; i < MAX_OP_MATRICES; i++) { /* one tensor may hold gate and up */
        const matrix *m = &weights_of_op(h->weights, index)->matrices[i];
        if (info.matrices[i].weight == what.matrix) {
            unpack_matrix(m, what, rows);
            rows += m->n_outputs * (m->panel_bytes / PANEL_WIDTH);
        }
    }
}
