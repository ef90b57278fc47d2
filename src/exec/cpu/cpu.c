/* cpu.c: the native executor's verbs. */
#include "exec/cpu/cpu.h"

#include <stdio.h>

#include "base/mem.h"
#include "exec/cpu/compress.h"
#include "exec/cpu/convolve.h"
#include "exec/cpu/deltanet.h"
#include "exec/cpu/forward.h"
#include "exec/cpu/instruction_sets.h"
#include "exec/cpu/scan.h"

/* Raise it whenever a result or the layout of exported state changes. */
#define NUMERICS_VERSION "2"

typedef struct {
    executor base;
    char name[32];
    char state_format[48];
    bool is_companion; /* its workers are its target's */
    weights *weights;
    state_store store;
    workspace ws;
    exec_item items[]; /* of the last step, which commits look back on */
} cpu_executor;

static cpu_executor *self(executor *ex) {
    return (cpu_executor *)ex;
}

static state_store *store_of(executor *ex) {
    return &self(ex)->store;
}

static const state_store *const_store_of(const executor *ex) {
    return &((const cpu_executor *)ex)->store;
}

static void destroy(executor *ex) {
    cpu_executor *cpu = self(ex);
    if (!cpu->is_companion) {
        pool_destroy(cpu->ws.workers);
    }
    region_release(&cpu->ws.memory);
    state_release(&cpu->store);
    weights_destroy(cpu->weights);
    mem_free(cpu);
}

static exec_memory memory(const executor *ex) {
    const cpu_executor *cpu = (const cpu_executor *)ex;
    exec_memory sizes = {.scratch_bytes = cpu->ws.memory.n_bytes};
    weights_measure(cpu->weights, &sizes);
    state_measure(&cpu->store, &sizes);
    return sizes;
}

static error_code sequence_create(executor *ex, exec_sequence **out, error_info *err) {
    return state_sequence_create(store_of(ex), out, err);
}

static void sequence_destroy(executor *ex, exec_sequence *sequence) {
    state_sequence_destroy(store_of(ex), sequence);
}

static error_code attach(executor *ex, exec_sequence *sequence, const exec_span *span,
                         size_t n_tokens, error_info *err) {
    (void)err; /* sharing pages cannot fail */
    state_sequence_attach(store_of(ex), sequence, span, n_tokens);
    return ERROR_NONE;
}

static error_code restore(executor *ex, exec_sequence *sequence, const exec_checkpoint *checkpoint,
                          error_info *err) {
    (void)err;
    state_sequence_restore(store_of(ex), sequence, checkpoint);
    return ERROR_NONE;
}

static error_code reserve(executor *ex, exec_sequence *sequence, size_t n_tokens, error_info *err) {
    return state_sequence_reserve(store_of(ex), sequence, n_tokens, err);
}

static error_code step(executor *ex, const exec_item *items, size_t n_items,
                       bool (*cancelled)(void *context), void *context, error_info *err) {
    cpu_executor *cpu = self(ex);
    ASSERT(n_items <= ex->limits.max_sequences);
    item_start *starts = cpu->ws.item_starts;
    for (size_t i = 0; i < n_items; i++) {
        const size_t n_rows = ledger_range_count(items[i].rows);
        if (items[i].sequence != NULL) {
            state_sequence_begin_rows(items[i].sequence, items[i].rows);
            state_sequence_plan_parts(&cpu->store, items[i].sequence, items[i].n_checkpoints);
        }
        ASSERT(items[i].n_checkpoints == 0 || items[i].n_drafts == 0);
        ASSERT(items[i].pass == items[0].pass);
        ASSERT(items[i].n_drafts < n_rows && items[i].n_drafts <= items[i].n_logits);
        ASSERT(items[i].n_logits + items[i].n_ignored <= n_rows);
        cpu->items[i] = items[i];
        starts[i + 1] = (item_start){starts[i].row + n_rows, starts[i].logits + items[i].n_logits,
                                     starts[i].draft + items[i].n_drafts};
    }
    ASSERT(starts[n_items].row <= ex->limits.max_step_rows);
    ASSERT(starts[n_items].logits <= ex->limits.max_step_logits);

    cpu->ws.pass = &cpu->ws.prog->passes[n_items > 0 ? items[0].pass : PASS_FULL];
    cpu->ws.items = cpu->items;
    cpu->ws.n_items = n_items;
    cpu->ws.failure->code = ERROR_NONE;
    if (!forward_run(&cpu->ws, cancelled, context)) {
        return error_set(err, ERROR_INTERNAL, "the step was cancelled");
    }
    if (cpu->ws.failure->code != ERROR_NONE) {
        *err = cpu->ws.failure->err;
    }
    return (error_code)cpu->ws.failure->code;
}

static const float *output_row(const workspace *ws, operand o, size_t item, size_t index) {
    ASSERT(item < ws->n_items);
    const size_t row = ws->item_starts[item].logits + index;
    ASSERT(row < ws->item_starts[item + 1].logits);
    return float_rows_at(workspace_view(ws, o), row);
}

static const float *logits(executor *ex, size_t item, size_t index) {
    return output_row(&self(ex)->ws, self(ex)->ws.prog->logits, item, index);
}

static const float *extra(executor *ex, size_t item, size_t index) {
    return output_row(&self(ex)->ws, self(ex)->ws.pass->extra, item, index);
}

static void commit(executor *ex, exec_sequence *sequence, size_t n_rows) {
    const workspace *ws = &self(ex)->ws;
    for (size_t i = 0; n_rows > 0 && i < ws->n_items; i++) {
        if (ws->items[i].sequence == sequence) {
            const size_t n_sure =
                ws->items[i].rows.end - ws->items[i].n_drafts - sequence->n_tokens;
            ASSERT(n_rows >= n_sure && n_rows - n_sure <= ws->items[i].n_drafts);
            deltanet_replay(ws, i, n_rows - n_sure);
            convolve_replay(ws, i, n_rows - n_sure);
            compress_replay(ws, i, n_rows - n_sure);
            scan_replay(ws, i, n_rows - n_sure);
        }
    }
    state_sequence_commit(store_of(ex), sequence, n_rows);
}

static void commit_part(executor *ex, exec_sequence *sequence, size_t n_rows) {
    state_sequence_commit_part(store_of(ex), sequence, n_rows);
}

static error_code span_capture(executor *ex, exec_sequence *sequence, ledger_range range,
                               exec_span **out, error_info *err) {
    return state_span_capture(store_of(ex), sequence, range, out, err);
}

static error_code span_split(executor *ex, exec_span *span, size_t n_tokens, exec_span **tail,
                             error_info *err) {
    return state_span_split(store_of(ex), span, n_tokens, tail, err);
}

static void span_share(executor *ex, exec_span *span, exec_sequence *sequence) {
    state_span_share(store_of(ex), span, sequence);
}

static size_t span_bytes(const executor *ex, const exec_span *span) {
    return state_span_bytes(const_store_of(ex), span);
}

static void span_release(executor *ex, exec_span *span) {
    state_span_release(store_of(ex), span);
}

static error_code snapshot(executor *ex, exec_sequence *sequence, exec_checkpoint **out,
                           error_info *err) {
    return state_checkpoint_create(store_of(ex), sequence, sequence->n_tokens, out, err);
}

static size_t checkpoint_bytes(const executor *ex, const exec_checkpoint *checkpoint) {
    return state_checkpoint_bytes(const_store_of(ex), checkpoint);
}

static void checkpoint_release(executor *ex, exec_checkpoint *checkpoint) {
    state_checkpoint_release(store_of(ex), checkpoint);
}

static void span_export(executor *ex, const exec_span *span, ledger_range range, void *bytes) {
    state_span_export(store_of(ex), span, range, bytes);
}

static error_code import(executor *ex, exec_sequence *sequence, const void *bytes, size_t n_entries,
                         error_info *err) {
    return state_sequence_import(store_of(ex), sequence, bytes, n_entries, err);
}

static size_t checkpoint_export_bytes(const executor *ex, size_t n_tokens) {
    return state_checkpoint_export_bytes(const_store_of(ex), n_tokens);
}

static void checkpoint_export(executor *ex, const exec_checkpoint *checkpoint, void *bytes) {
    state_checkpoint_export(store_of(ex), checkpoint, bytes);
}

static error_code checkpoint_import(executor *ex, const void *bytes, size_t n_tokens,
                                    exec_checkpoint **out, error_info *err) {
    return state_checkpoint_import(store_of(ex), bytes, n_tokens, out, err);
}

static error_code create(const program *prog, const exec_limits *limits, const cpu_executor *target,
                         executor **out, error_info *err);

static error_code companion_create(executor *ex, const program *prog, const exec_limits *limits,
                                   executor **out, error_info *err) {
    ASSERT(prog->target == NULL || prog->target == self(ex)->ws.prog);
    ASSERT(limits->n_threads == ex->limits.n_threads);
    return create(prog, limits, self(ex), out, err);
}

static const executor_verbs verbs = {
    .destroy = destroy,
    .memory = memory,
    .companion_create = companion_create,
    .sequence_create = sequence_create,
    .sequence_destroy = sequence_destroy,
    .attach = attach,
    .restore = restore,
    .reserve = reserve,
    .step = step,
    .logits = logits,
    .extra = extra,
    .commit = commit,
    .commit_part = commit_part,
    .span_capture = span_capture,
    .span_split = span_split,
    .span_share = span_share,
    .span_bytes = span_bytes,
    .span_release = span_release,
    .snapshot = snapshot,
    .checkpoint_bytes = checkpoint_bytes,
    .checkpoint_release = checkpoint_release,
    .span_export = span_export,
    .import = import,
    .checkpoint_export_bytes = checkpoint_export_bytes,
    .checkpoint_export = checkpoint_export,
    .checkpoint_import = checkpoint_import,
};

error_code cpu_executor_plan(const program *prog, const exec_limits *limits, exec_memory *out,
                             error_info *err) {
    const state_store store = state_plan(prog, limits);
    exec_memory plan = {.scratch_bytes = workspace_plan_bytes(prog, limits)};
    state_measure(&store, &plan);
    TRY(weights_plan(prog, limits, &plan, err));
    *out = plan;
    return ERROR_NONE;
}

static error_code fill(cpu_executor *cpu, const cpu_executor *target, error_info *err) {
    const exec_limits *limits = &cpu->base.limits;
    workspace *ws = &cpu->ws;
    const error_code code = kernels_select(os_env("LOCKSTEP_ISA"), &ws->kernels, err);
    if (code != ERROR_NONE) {
        return error_wrap(err, code, "LOCKSTEP_ISA");
    }
    snprintf(cpu->name, sizeof cpu->name, "CPU (%s)", ws->kernels->name);
    snprintf(cpu->state_format, sizeof cpu->state_format,
             "cpu numerics " NUMERICS_VERSION ", %s, %s", cache_type_name(limits->key_type),
             cache_type_name(limits->value_type));
    TRY(workspace_reserve(ws, limits, err));
    TRY(state_reserve(&cpu->store, err));
    if (target != NULL) {
        cpu->is_companion = true;
        ws->workers = target->ws.workers;
        ws->source_store = &target->store;
    } else {
        TRY(pool_create(limits->n_threads, &ws->workers, err));
    }
    TRY(weights_create(ws->prog, limits, target != NULL ? target->weights : NULL, ws->workers,
                       &cpu->weights, err));
    cpu->base.workers = ws->workers;
    ws->store = &cpu->store;
    ws->weights = cpu->weights;
    return ERROR_NONE;
}

static error_code create(const program *prog, const exec_limits *limits, const cpu_executor *target,
                         executor **out, error_info *err) {
    cpu_executor *cpu = mem_alloc(1, sizeof *cpu + limits->max_sequences * sizeof *cpu->items);
    if (cpu == NULL) {
        return error_memory(err);
    }
    cpu->store = state_plan(prog, limits);
    cpu->base = (executor){
        .verbs = &verbs,
        .name = cpu->name,
        .limits = *limits,
        .n_vocab = prog->logits.width,
        .needs_checkpoints = state_needs_checkpoints(&cpu->store),
        .abandons_steps = true,
        .max_step_checkpoints = cpu->store.max_step_checkpoints,
        .entry_bytes = cpu->store.entry_bytes[POOL_GLOBAL],
        .state_format = cpu->state_format,
    };
    cpu->ws.prog = prog;
    const error_code code = fill(cpu, target, err);
    if (code != ERROR_NONE) {
        destroy(&cpu->base);
        return code;
    }
    *out = &cpu->base;
    return ERROR_NONE;
}

error_code cpu_executor_create(const program *prog, const exec_limits *limits, executor **out,
                               error_info *err) {
    return create(prog, limits, NULL, out, err);
}
