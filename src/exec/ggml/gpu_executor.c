/* gpu_executor.c: the ggml executor's verbs: its life, and a step as a batch for the driver. */
#include "exec/ggml/gpu_executor.h"

#include <math.h>
#include <stdio.h>

#include "base/mem.h"
#include "exec/cpu/host_experts.h"
#include "exec/ggml/expert_memory.h"
#include "exec/ggml/gpu_state.h"

/* Raise it whenever the meaning or the layout of exported state changes. */
#define NUMERICS_VERSION "2"

static const gpu_executor *const_gpu_of(const executor *ex) {
    return (const gpu_executor *)ex;
}

static void destroy(executor *ex) {
    gpu_executor *g = gpu_of(ex);
    g->devices->verbs->unload(g->devices, g->net);
    if (g->target != NULL) {
        g->target->has_companion[g->net] = false;
    }
    state_release(&g->store);
    device_pages_free(&g->device_pages);
    layout_destroy(g->l);
    mem_free(g->device_sequences);
    mem_free(g->device_page_lists);
    mem_free(g->running);
    mem_free(g->runs);
    mem_free(g->items);
    mem_free(g);
}

static exec_memory memory(const executor *ex) {
    const gpu_executor *g = const_gpu_of(ex);
    const size_t page_bytes = PAGE_CELLS * ex->entry_bytes;
    exec_memory sizes = {0};
    state_measure(&g->store, &sizes);
    sizes.state_bytes += g->l->n_pages * page_bytes;
    sizes.state_used_bytes += pages_used(&g->store.pools[POOL_GLOBAL]) * page_bytes;
    return sizes;
}

static error_code health(executor *ex, error_info *err) {
    driver *d = gpu_of(ex)->devices;
    return d->verbs->health(d, err);
}

static cell_map map_cells(gpu_executor *g, const exec_sequence *sequence, size_t n_entries,
                          uint32_t *device_pages) {
    for (size_t number = 0; number * PAGE_CELLS < n_entries; number++) {
        device_pages[number] =
            g->device_pages.device_page_of[page_id(&sequence->lists[POOL_GLOBAL], number)];
    }
    return (cell_map){n_entries, device_pages,
                      (size_t)(gpu_device_sequence_of(g, sequence) - g->device_sequences)};
}

/* Picks the copies of recurrent state that the item reads and writes. */
static error_code choose_copies(gpu_executor *g, device_sequence *s, const exec_item *item,
                                size_t *n_taped, error_info *err) {
    const size_t n_rows = ledger_range_count(item->rows);
    size_t next = 0;
    while (next == s->committed || next == s->latest) {
        next++;
    }
    if (next >= g->l->n_copies) {
        return error_set(err, ERROR_UNSUPPORTED, "only a drafter may step again before a commit");
    }
    s->last_step = (recurrence){
        .n_rows = (int32_t)n_rows,
        .from = item->rows.begin > 0 ? gpu_copy_row(g, s, s->latest) : NO_ROW,
        .to = gpu_copy_row(g, s, next),
        .tape_row = item->n_drafts > 0 ? (int32_t)*n_taped : NO_ROW,
    };
    s->latest = next;
    *n_taped += item->n_drafts > 0 ? n_rows : 0;
    if (*n_taped > g->base.limits.max_step_logits) {
        return error_set(err, ERROR_LIMIT, "items with drafts have %zu rows, and may have %zu",
                         *n_taped, g->base.limits.max_step_logits);
    }
    return ERROR_NONE;
}

static error_code add_item(gpu_executor *g, const exec_item *item, size_t *n_taped,
                           error_info *err) {
    const device_sequence *lists = &g->device_sequences[g->n_items];
    batch_item *out = &g->items[g->n_items++];
    *out = (batch_item){.item = *item};
    if (item->source != NULL) {
        TRY(gpu_check_sequence(g->target, gpu_device_sequence_of(g->target, item->source), err));
        out->source =
            map_cells(g->target, item->source, item->source->n_tokens, lists->source_pages);
    }
    if (item->sequence == NULL) {
        return ERROR_NONE;
    }
    device_sequence *s = gpu_device_sequence_of(g, item->sequence);
    TRY(gpu_check_sequence(g, s, err));
    state_sequence_begin_rows(item->sequence, item->rows);
    s->held = NULL;
    device_pages_set_filled(&g->device_pages, &item->sequence->lists[POOL_GLOBAL],
                            pages_of(item->rows), true);
    out->own = map_cells(g, item->sequence, item->rows.end, lists->device_pages);
    if (g->l->prog->n_states > 0) {
        TRY(choose_copies(g, s, item, n_taped, err));
        out->state = s->last_step;
    }
    return ERROR_NONE;
}

static error_code step(executor *ex, const exec_item *items, size_t n_items,
                       bool (*cancelled)(void *context), void *context, error_info *err) {
    gpu_executor *g = gpu_of(ex);
    ASSERT(n_items > 0 && n_items <= ex->limits.max_sequences);
    if (cancelled != NULL && cancelled(context)) {
        return error_set(err, ERROR_INTERNAL, "the step was cancelled");
    }
    TRY(gpu_arrange(g, items, n_items, err));
    size_t n_rows = 0;
    size_t n_logits = 0;
    size_t n_taped = 0;
    g->n_items = 0;
    for (const exec_item *item = items; item < items + n_items; item++) {
        ASSERT(item->n_drafts < ledger_range_count(item->rows) && item->n_drafts <= item->n_logits);
        ASSERT(item->n_logits + item->n_ignored <= ledger_range_count(item->rows));
        n_rows += ledger_range_count(item->rows);
        n_logits += item->n_logits;
        TRY(add_item(g, item, &n_taped, err));
    }
    ASSERT(n_rows <= ex->limits.max_step_rows && n_logits <= ex->limits.max_step_logits);
    TRY(g->devices->verbs->run(g->devices, g->net, g->items, n_items, &g->result, err));
    ex->was_cold = g->result.was_cold;
    /* Devices that came back since the checks above have run on empty cells. */
    for (const exec_item *item = items; item < items + n_items; item++) {
        if (item->sequence != NULL) {
            TRY(gpu_check_sequence(g, gpu_device_sequence_of(g, item->sequence), err));
        }
    }
    return ERROR_NONE;
}

static size_t output_row(const gpu_executor *g, size_t item, size_t index) {
    ASSERT(item < g->n_items && index < g->items[item].item.n_logits);
    for (size_t i = 0; i < item; i++) {
        index += g->items[i].item.n_logits;
    }
    return index;
}

static const float *logits(executor *ex, size_t item, size_t index) {
    const gpu_executor *g = gpu_of(ex);
    const size_t row = output_row(g, item, index);
    error_info ignored;
    if (g->result.n_best > 0 &&
        g->devices->verbs->fetch(g->devices, g->net, row, &ignored) != ERROR_NONE) {
        return NULL;
    }
    return g->result.logits + row * ex->n_vocab;
}

static bool best(executor *ex, size_t item, size_t index, best_logits *out) {
    const batch_result *result = &gpu_of(ex)->result;
    const size_t row = output_row(gpu_of(ex), item, index);
    bool is_sound = result->n_best > 0 && isfinite(result->sums[row]);
    out->count = result->n_best;
    for (size_t i = 0; is_sound && i < out->count; i++) {
        out->tokens[i] = result->best_tokens[row * out->count + i];
        out->logits[i] = result->best_values[row * out->count + i];
        is_sound = out->tokens[i] < ex->n_vocab && isfinite(out->logits[i]);
    }
    return is_sound;
}

static void wait_for_steps(executor *ex) {
    gpu_of(ex)->devices->verbs->wait(gpu_of(ex)->devices);
}

static const float *extra(executor *ex, size_t item, size_t index) {
    const gpu_executor *g = gpu_of(ex);
    const size_t row = output_row(g, item, index);
    return g->result.extra + row * g->l->prog->passes[g->items[item].item.pass].extra.width;
}

static void commit(executor *ex, exec_sequence *sequence, size_t n_rows) {
    gpu_executor *g = gpu_of(ex);
    device_sequence *s = gpu_device_sequence_of(g, sequence);
    if (n_rows > 0 && n_rows < (size_t)s->last_step.n_rows) {
        ASSERT(s->last_step.tape_row != NO_ROW);
        recurrence kept = s->last_step;
        kept.n_rows = (int32_t)n_rows;
        error_info ignored;
        s->is_lost |= g->devices->verbs->replay(g->devices, g->net, kept, &ignored) != ERROR_NONE;
    }
    s->latest = s->committed = n_rows > 0 ? s->latest : s->committed;
    state_sequence_commit(&g->store, sequence, n_rows);
}

static error_code span_split(executor *ex, exec_span *span, size_t n_tokens, exec_span **tail,
                             error_info *err) {
    return state_span_split(&gpu_of(ex)->store, span, n_tokens, tail, err);
}

static size_t span_bytes(const executor *ex, const exec_span *span) {
    return (span->list.end - span->list.begin) * PAGE_CELLS * ex->entry_bytes;
}

static void span_release(executor *ex, exec_span *span) {
    state_span_release(&gpu_of(ex)->store, span);
}

static size_t checkpoint_bytes(const executor *ex, const exec_checkpoint *checkpoint) {
    return state_checkpoint_bytes(&const_gpu_of(ex)->store, checkpoint);
}

static size_t checkpoint_export_bytes(const executor *ex, size_t n_tokens) {
    return state_checkpoint_export_bytes(&const_gpu_of(ex)->store, n_tokens);
}

static error_code companion_create(executor *ex, const program *prog, const exec_limits *limits,
                                   executor **out, error_info *err);

static const executor_verbs verbs = {
    .destroy = destroy,
    .memory = memory,
    .companion_create = companion_create,
    .sequence_create = gpu_sequence_create,
    .sequence_destroy = gpu_sequence_destroy,
    .attach = gpu_attach,
    .restore = gpu_restore,
    .reserve = gpu_reserve,
    .step = step,
    .logits = logits,
    .best = best,
    .wait = wait_for_steps,
    .extra = extra,
    .commit = commit,
    .span_capture = gpu_span_capture,
    .span_split = span_split,
    .span_share = gpu_span_share,
    .span_bytes = span_bytes,
    .span_release = span_release,
    .snapshot = gpu_snapshot,
    .checkpoint_bytes = checkpoint_bytes,
    .checkpoint_release = gpu_checkpoint_release,
    .span_export = gpu_span_export,
    .import = gpu_import,
    .checkpoint_export_bytes = checkpoint_export_bytes,
    .checkpoint_export = gpu_checkpoint_export,
    .checkpoint_import = gpu_checkpoint_import,
};

static size_t table_bytes(const tensor_info *table) {
    return table != NULL ? op_tensor_bytes((op_tensor){table, true}) : 0;
}

error_code gpu_executor_plan(const layout *l, const layout *target, size_t host, exec_memory *out,
                             error_info *err) {
    const program *prog = l->prog;
    bool *is_native = mem_alloc(prog->n_ops, sizeof *is_native);
    if (is_native == NULL) {
        return error_memory(err);
    }
    for (size_t i = 0; i < prog->n_ops; i++) {
        is_native[i] = l->places[i].is_native;
    }
    exec_memory sizes = {0};
    const error_code code = host_experts_plan(prog, is_native, &l->limits, &sizes, err);
    mem_free(is_native);
    TRY(code);
    const state_store store = layout_plan_store(l);
    const device_load load = layout_measure(l, target, host);
    const size_t mask_bytes = l->limits.max_step_rows * l->n_rows[POOL_GLOBAL] * sizeof(uint16_t);
    state_measure(&store, &sizes);
    sizes.state_bytes = load.state_bytes + (l->limits.checkpoint_bytes > 0 ? sizes.state_bytes : 0);
    sizes.weights_bytes += load.weights_bytes;
    sizes.scratch_bytes += load.scratch_bytes + layout_transfer_bytes(l) + expert_pinned_bytes(l) +
                           l->limits.max_step_logits * prog->logits.width * sizeof(float) +
                           driver_staging_bytes(mask_bytes);
    for (const op *o = prog->ops; o < prog->ops + prog->n_ops; o++) {
        if (o->kind == OP_EMBED && (l->limits.no_mapping || !model_file_can_map(o->embed.tokens))) {
            sizes.weights_bytes += table_bytes(o->embed.tokens) + table_bytes(o->embed.positions);
        }
    }
    *out = sizes;
    return ERROR_NONE;
}

static void write_names(gpu_executor *g) {
    bool is_used[GPU_MAX_DEVICES] = {false};
    bool has_native = false;
    for (size_t i = 0; i < g->l->prog->n_ops; i++) {
        is_used[g->l->places[i].device] = true;
        has_native |= g->l->places[i].is_native;
    }
    char list[sizeof g->name - 32] = "";
    for (size_t i = 0, n = 0; i < g->devices->n_devices && n < sizeof list; i++) {
        if (is_used[i]) {
            n += (size_t)snprintf(list + n, sizeof list - n, "%s%s", n > 0 ? ", " : "",
                                  g->devices->devices[i].name);
        }
    }
    snprintf(g->name, sizeof g->name, "ggml (%s%s)", list, has_native ? ", native experts" : "");
    snprintf(g->state_format, sizeof g->state_format, "ggml numerics " NUMERICS_VERSION ", %s, %s",
             cache_type_name(g->l->limits.key_type), cache_type_name(g->l->limits.value_type));
}

static error_code fill(gpu_executor *g, const program *prog, const op_place *places,
                       error_info *err) {
    const exec_limits *limits = &g->base.limits;
    const layout *target = g->target != NULL ? g->target->l : NULL;
    TRY(layout_create(prog, limits, places, target, &g->l, err));
    g->store = layout_plan_store(g->l);
    g->base.needs_checkpoints = state_needs_checkpoints(&g->store);
    g->base.copies_checkpoints = g->base.needs_checkpoints;
    for (const op_place *p = g->l->places; p < g->l->places + prog->n_ops; p++) {
        g->base.has_cheap_rows |= g->devices->devices[p->device].kind == DEVICE_GPU;
    }
    g->base.entry_bytes = g->l->row_bytes[POOL_GLOBAL];
    g->base.adds_logits = layout_held_logits_device(g->l) != SIZE_MAX;
    write_names(g);

    const size_t n_device_pages = g->l->n_pages + (target != NULL ? target->n_pages : 0);
    g->device_sequences = mem_alloc(limits->max_sequences, sizeof *g->device_sequences);
    g->running = mem_alloc(limits->max_sequences, sizeof *g->running);
    g->runs = mem_alloc(layout_max_runs(g->l), sizeof *g->runs);
    g->items = mem_alloc(limits->max_sequences, sizeof *g->items);
    g->device_page_lists =
        mem_alloc(limits->max_sequences, n_device_pages * sizeof *g->device_page_lists);
    if (g->device_sequences == NULL || g->running == NULL || g->runs == NULL || g->items == NULL ||
        g->device_page_lists == NULL) {
        return error_memory(err);
    }
    for (size_t i = 0; i < limits->max_sequences; i++) {
        g->device_sequences[i].device_pages = g->device_page_lists + i * n_device_pages;
        g->device_sequences[i].source_pages = g->device_sequences[i].device_pages + g->l->n_pages;
    }
    TRY(device_pages_init(&g->device_pages, g->devices, g->net, g->l, err));
    TRY(state_reserve_pools(&g->store, "checkpoints", err));
    return g->devices->verbs->load(g->devices, g->net, g->l, err);
}

static error_code create(gpu_executor start, const program *prog, const exec_limits *limits,
                         const op_place *places, executor **out, error_info *err) {
    gpu_executor *g = mem_alloc(1, sizeof *g);
    if (g == NULL) {
        return error_memory(err);
    }
    *g = start;
    g->verbs = verbs;
    g->verbs.health = g->devices->verbs->health != NULL ? health : NULL;
    g->base = (executor){.verbs = &g->verbs,
                         .name = g->name,
                         .limits = *limits,
                         .n_vocab = prog->logits.width,
                         .keeps_graphs = true,
                         .state_format = g->state_format};
    const error_code code = fill(g, prog, places, err);
    if (code != ERROR_NONE) {
        destroy(&g->base);
        return code;
    }
    *out = &g->base;
    return ERROR_NONE;
}

static error_code companion_create(executor *ex, const program *prog, const exec_limits *limits,
                                   executor **out, error_info *err) {
    gpu_executor *g = gpu_of(ex);
    size_t net = 1;
    while (net < DRIVER_MAX_NETWORKS && g->has_companion[net]) {
        net++;
    }
    ASSERT(g->companion_places != NULL && net < DRIVER_MAX_NETWORKS);
    const gpu_executor start = {.devices = g->devices, .net = net, .target = g};
    TRY(create(start, prog, limits, g->companion_places, out, err));
    g->has_companion[net] = true;
    return ERROR_NONE;
}

error_code gpu_executor_create(driver *devices, const program *prog, const exec_limits *limits,
                               const op_place *places, const op_place *companion_places,
                               executor **out, error_info *err) {
    const gpu_executor start = {.devices = devices, .companion_places = companion_places};
    return create(start, prog, limits, places, out, err);
}
