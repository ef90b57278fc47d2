/* host_experts.c: gathers the chosen ops into a program of their own, with three buffers. */
#include "exec/cpu/host_experts.h"

#include "base/mem.h"
#include "exec/cpu/experts.h"
#include "exec/cpu/instruction_sets.h"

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
            ASSERT(o.kind == OP_EXPERTS);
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
