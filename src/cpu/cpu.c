/* cpu.c: the native executor's verbs. */
#include "cpu/cpu.h"

#include <stdio.h>

#include "base/mem.h"
#include "cpu/forward.h"

typedef struct {
    executor base;
    char name[32];
    weights *weights;
    kv_pool *kv;
    workspace ws;
    size_t *first_logits; /* for each item of the last step, and one more */
} cpu_executor;

static cpu_executor *self(executor *ex) {
    return (cpu_executor *)ex;
}

static void destroy(executor *ex) {
    cpu_executor *cpu = self(ex);
    pool_destroy(cpu->ws.workers);
    region_release(&cpu->ws.memory);
    kv_destroy(cpu->kv);
    weights_destroy(cpu->weights);
    mem_free(cpu->first_logits);
    mem_free(cpu);
}

static exec_memory memory(const executor *ex) {
    const cpu_executor *cpu = (const cpu_executor *)ex;
    return (exec_memory){
        .weights_bytes = weights_bytes(cpu->weights),
        .scratch_bytes = cpu->ws.memory.n_bytes,
        .state_bytes = kv_plan_bytes(cpu->ws.prog, &ex->limits),
        .state_used_bytes = kv_used_bytes(cpu->kv),
    };
}

static error_code sequence_create(executor *ex, exec_sequence **out, error_info *err) {
    return kv_sequence_create(self(ex)->kv, out, err);
}

static void sequence_destroy(executor *ex, exec_sequence *sequence) {
    kv_sequence_destroy(self(ex)->kv, sequence);
}

static error_code attach(executor *ex, exec_sequence *sequence, const exec_span *span,
                         size_t n_tokens, error_info *err) {
    (void)err; /* sharing pages cannot fail */
    kv_attach(self(ex)->kv, sequence, span, n_tokens);
    return ERROR_NONE;
}

static error_code reserve(executor *ex, exec_sequence *sequence, size_t n_tokens, error_info *err) {
    return kv_reserve(self(ex)->kv, sequence, n_tokens, err);
}

static error_code step(executor *ex, const exec_item *items, size_t n_items,
                       bool (*cancelled)(void *context), void *context, error_info *err) {
    cpu_executor *cpu = self(ex);
    ASSERT(n_items <= ex->limits.max_sequences);
    size_t n_rows = 0;
    for (size_t i = 0; i < n_items; i++) {
        kv_begin_rows(items[i].sequence, items[i].rows);
        ASSERT(items[i].n_logits <= ledger_range_count(items[i].rows));
        n_rows += ledger_range_count(items[i].rows);
        cpu->first_logits[i + 1] = cpu->first_logits[i] + items[i].n_logits;
    }
    ASSERT(n_rows <= ex->limits.max_step_rows);
    ASSERT(cpu->first_logits[n_items] <= ex->limits.max_step_logits);

    cpu->ws.items = items;
    cpu->ws.n_items = n_items;
    if (!forward_run(&cpu->ws, cancelled, context)) {
        return error_set(err, ERROR_INTERNAL, "the step was cancelled");
    }
    return ERROR_NONE;
}

static const float *logits(executor *ex, size_t item, size_t index) {
    const cpu_executor *cpu = self(ex);
    ASSERT(item < cpu->ws.n_items);
    const size_t row = cpu->first_logits[item] + index;
    ASSERT(row < cpu->first_logits[item + 1]);
    return float_rows_at(workspace_view(&cpu->ws, cpu->ws.prog->logits), row);
}

static void commit(executor *ex, exec_sequence *sequence, size_t n_rows) {
    kv_commit(self(ex)->kv, sequence, n_rows);
}

static error_code span_capture(executor *ex, exec_sequence *sequence, ledger_range range,
                               exec_span **out, error_info *err) {
    return kv_span_capture(self(ex)->kv, sequence, range, out, err);
}

static error_code span_split(executor *ex, exec_span *span, size_t n_tokens, exec_span **tail,
                             error_info *err) {
    return kv_span_split(self(ex)->kv, span, n_tokens, tail, err);
}

static size_t span_bytes(const executor *ex, const exec_span *span) {
    return kv_span_bytes(((const cpu_executor *)ex)->kv, span);
}

static void span_release(executor *ex, exec_span *span) {
    kv_span_release(self(ex)->kv, span);
}

static const executor_verbs verbs = {
    .destroy = destroy,
    .memory = memory,
    .sequence_create = sequence_create,
    .sequence_destroy = sequence_destroy,
    .attach = attach,
    .reserve = reserve,
    .step = step,
    .logits = logits,
    .commit = commit,
    .span_capture = span_capture,
    .span_split = span_split,
    .span_bytes = span_bytes,
    .span_release = span_release,
};

error_code cpu_executor_plan(const program *prog, const exec_limits *limits, exec_memory *out,
                             error_info *err) {
    exec_memory plan = {
        .scratch_bytes = workspace_plan_bytes(prog, limits),
        .state_bytes = kv_plan_bytes(prog, limits),
    };
    TRY(weights_plan(prog, &plan.weights_bytes, err));
    *out = plan;
    return ERROR_NONE;
}

static error_code fill(cpu_executor *cpu, error_info *err) {
    const exec_limits *limits = &cpu->base.limits;
    workspace *ws = &cpu->ws;
    const error_code code = kernels_select(os_env("LOCKSTEP_ISA"), &ws->kernels, err);
    if (code != ERROR_NONE) {
        return error_wrap(err, code, "LOCKSTEP_ISA");
    }
    snprintf(cpu->name, sizeof cpu->name, "CPU (%s)", ws->kernels->name);
    cpu->first_logits = mem_alloc(limits->max_sequences + 1, sizeof *cpu->first_logits);
    if (cpu->first_logits == NULL) {
        return error_memory(err);
    }
    TRY(workspace_reserve(ws, limits, err));
    TRY(kv_create(ws->prog, limits, &cpu->kv, err));
    TRY(pool_create(limits->n_threads, &ws->workers, err));
    TRY(weights_create(ws->prog, ws->workers, &cpu->weights, err));
    ws->kv = cpu->kv;
    ws->weights = cpu->weights;
    return ERROR_NONE;
}

error_code cpu_executor_create(const program *prog, const exec_limits *limits, executor **out,
                               error_info *err) {
    cpu_executor *cpu = mem_alloc(1, sizeof *cpu);
    if (cpu == NULL) {
        return error_memory(err);
    }
    cpu->base = (executor){&verbs, cpu->name, *limits, prog->logits.width};
    cpu->ws.prog = prog;
    const error_code code = fill(cpu, err);
    if (code != ERROR_NONE) {
        destroy(&cpu->base);
        return code;
    }
    *out = &cpu->base;
    return ERROR_NONE;
}
