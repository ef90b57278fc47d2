/* gpu_state.c: keeps the devices' cells in step with the store's pages. */
#include "exec/ggml/gpu_state.h"

#include "exec/numerics/kernels.h"

_Static_assert((int)PAGE_CELLS == (int)TILE_KEYS, "a device_page holds one of the store's pages");

device_sequence *gpu_device_sequence_of(gpu_executor *g, const exec_sequence *sequence) {
    device_sequence *s = g->device_sequences;
    for (; s->sequence != sequence; s++) {
        ASSERT(s + 1 < g->device_sequences + g->base.limits.max_sequences);
    }
    return s;
}

int32_t gpu_copy_row(const gpu_executor *g, const device_sequence *s, size_t copy) {
    return (int32_t)((size_t)(s - g->device_sequences) * g->l->n_copies + copy);
}

static void notice_loss(gpu_executor *g) {
    const driver_verbs *verbs = g->devices->verbs;
    const size_t n_losses = verbs->count_losses != NULL ? verbs->count_losses(g->devices) : 0;
    if (n_losses == g->n_losses) {
        return;
    }
    g->n_losses = n_losses;
    g->base.has_lost_spans = true;
    memset(g->device_pages.is_filled, 0, g->l->n_pages * sizeof *g->device_pages.is_filled);
    for (device_sequence *s = g->device_sequences;
         s < g->device_sequences + g->base.limits.max_sequences; s++) {
        s->is_lost |= s->sequence != NULL && s->sequence->n_stepped > 0;
        s->held = NULL;
    }
}

static error_code report_loss(gpu_executor *g, error_info *err) {
    if (g->devices->verbs->health != NULL) {
        TRY(g->devices->verbs->health(g->devices, err));
    }
    return error_set(err, ERROR_IO, "a device was lost, and this state with it");
}

error_code gpu_check_sequence(gpu_executor *g, const device_sequence *s, error_info *err) {
    notice_loss(g);
    return s->is_lost ? report_loss(g, err) : ERROR_NONE;
}

/* A drafter keeps the sequence of a request that has ended, for the next turn. */
static bool is_parked(const device_sequence *s) {
    return s->source != NULL && s->source->n_ended != s->n_source_ended;
}

static error_code arrange(gpu_executor *g, error_info *err) {
    size_t n_running = 0;
    for (const device_sequence *s = g->device_sequences;
         s < g->device_sequences + g->base.limits.max_sequences; s++) {
        if (s->sequence != NULL && !is_parked(s)) {
            g->running[n_running++] = &s->sequence->lists[POOL_GLOBAL];
        }
    }
    return device_pages_arrange(&g->device_pages, &g->store.pools[POOL_GLOBAL], g->running,
                                n_running, err);
}

error_code gpu_arrange(gpu_executor *g, const exec_item *items, size_t n_items, error_info *err) {
    if (g->target == NULL) {
        return arrange(g, err);
    }
    for (const exec_item *item = items; item < items + n_items; item++) {
        if (item->sequence != NULL) {
            device_sequence *s = gpu_device_sequence_of(g, item->sequence);
            s->source =
                item->source != NULL ? gpu_device_sequence_of(g->target, item->source) : NULL;
            s->n_source_ended = s->source != NULL ? s->source->n_ended : 0;
        }
    }
    TRY(arrange(g->target, err));
    return arrange(g, err);
}

error_code gpu_sequence_create(executor *ex, exec_sequence **out, error_info *err) {
    gpu_executor *g = gpu_of(ex);
    device_sequence *s = gpu_device_sequence_of(g, NULL);
    TRY(state_sequence_create(&g->store, out, err));
    s->sequence = *out;
    s->source = NULL;
    s->is_lost = false;
    s->n_saved = 0;
    s->latest = s->committed;
    return ERROR_NONE;
}

/* Before the host reads a snapshot's pages, and before they or their rows can get other uses. */
static void finish_snapshot(gpu_executor *g) {
    g->devices->verbs->finish_read(g->devices, g->net);
    g->arriving = NULL;
    g->arriving_from = NULL;
}

void gpu_sequence_destroy(executor *ex, exec_sequence *sequence) {
    if (sequence != NULL && sequence == gpu_of(ex)->arriving_from) {
        finish_snapshot(gpu_of(ex));
    }
    if (sequence != NULL) {
        device_sequence *s = gpu_device_sequence_of(gpu_of(ex), sequence);
        s->sequence = NULL;
        s->n_ended++;
        state_sequence_destroy(&gpu_of(ex)->store, sequence);
    }
}

static error_code check_span(gpu_executor *g, const exec_span *span, error_info *err) {
    notice_loss(g);
    if (device_pages_are_filled(&g->device_pages, &span->list, pages_of(span->range))) {
        return ERROR_NONE;
    }
    g->base.has_lost_spans = true;
    return report_loss(g, err);
}

error_code gpu_attach(executor *ex, exec_sequence *sequence, const exec_span *span, size_t n_tokens,
                      error_info *err) {
    TRY(check_span(gpu_of(ex), span, err));
    state_sequence_attach(&gpu_of(ex)->store, sequence, span, n_tokens);
    return ERROR_NONE;
}

/* Has the store grow a sequence, and does on the devices what it did to the pages. */
static error_code grow(gpu_executor *g, exec_sequence *sequence, size_t n_tokens,
                       error_code (*in_store)(state_store *, exec_sequence *, size_t, error_info *),
                       error_info *err) {
    const page_list *list = &sequence->lists[POOL_GLOBAL];
    const size_t n_pages = list->end;
    const size_t last = n_pages > 0 ? page_id(list, n_pages - 1) : 0;
    TRY(in_store(&g->store, sequence, n_tokens, err));
    device_pages_set_filled(&g->device_pages, list, (ledger_range){n_pages, list->end}, false);
    error_info ignored;
    if (n_pages > 0 && page_id(list, n_pages - 1) != last &&
        device_pages_copy_page(&g->device_pages, last, page_id(list, n_pages - 1), &ignored) !=
            ERROR_NONE) {
        gpu_device_sequence_of(g, sequence)->is_lost = true;
    }
    return ERROR_NONE;
}

error_code gpu_reserve(executor *ex, exec_sequence *sequence, size_t n_tokens, error_info *err) {
    gpu_executor *g = gpu_of(ex);
    if (g->store.window > 0 &&
        n_tokens > state_window_entries(&g->store, sequence->n_tokens).begin + g->l->ring_cells) {
        return error_set(err, ERROR_LIMIT, "%zu rows wait for a commit, which overruns the window",
                         n_tokens - sequence->n_tokens);
    }
    return grow(g, sequence, n_tokens, state_sequence_reserve, err);
}

void gpu_span_share(executor *ex, exec_span *span, exec_sequence *sequence) {
    gpu_executor *g = gpu_of(ex);
    error_info ignored;
    if (gpu_check_sequence(g, gpu_device_sequence_of(g, sequence), &ignored) == ERROR_NONE) {
        state_span_share(&g->store, span, sequence);
    }
}

error_code gpu_span_capture(executor *ex, exec_sequence *sequence, ledger_range range,
                            exec_span **out, error_info *err) {
    gpu_executor *g = gpu_of(ex);
    TRY(gpu_check_sequence(g, gpu_device_sequence_of(g, sequence), err));
    return state_span_capture(&g->store, sequence, range, out, err);
}

static error_code transfer(gpu_executor *g, const row_run *runs, size_t n_runs, bool to_host,
                           error_info *err) {
    const driver_verbs *verbs = g->devices->verbs;
    return (to_host ? verbs->read : verbs->write)(g->devices, g->net, runs, n_runs, err);
}

static error_code transfer_global(gpu_executor *g, const page_list *list, ledger_range entries,
                                  uint8_t *bytes, bool to_host, error_info *err) {
    while (entries.begin < entries.end && g->base.entry_bytes > 0) {
        const ledger_range part = {entries.begin, size_min(entries.end, entries.begin + CELL_UNIT)};
        const row_run run = {POOL_GLOBAL, device_pages_run(&g->device_pages, list, part), bytes};
        TRY(transfer(g, &run, 1, to_host, err));
        entries.begin += ledger_range_count(run.rows);
        bytes += ledger_range_count(run.rows) * g->base.entry_bytes;
    }
    finish_snapshot(g); /* and with it the last of these reads */
    return ERROR_NONE;
}

/* The entries from `begin` to the end of its page, or to `end`. */
static ledger_range page_part(size_t begin, size_t end) {
    return (ledger_range){begin, size_min(end, size_round_up(begin + 1, PAGE_CELLS))};
}

static uint8_t *window_address(const state_store *store, const page_list *list, size_t index) {
    return pages_address(&store->pools[POOL_WINDOW], list, index / PAGE_CELLS) +
           index % PAGE_CELLS * store->entry_bytes[POOL_WINDOW];
}

/* Between a device sequence and its sequence's pages: recurrent state, and the window from
 * `n_skipped` on. */
static error_code transfer_sequence(gpu_executor *g, const device_sequence *s, size_t n_skipped,
                                    bool to_host, error_info *err) {
    const page_list *lists = s->sequence->lists;
    const ledger_range window = state_window_entries(&g->store, s->sequence->n_tokens);
    const cell_map ring = {.ring = (size_t)(s - g->device_sequences)};
    size_t n_runs = 0;
    for (size_t begin = size_max(window.begin, n_skipped); begin < window.end;) {
        const size_t n_entries = ledger_range_count(page_part(begin, window.end));
        const size_t cell = cell_of(g->l, &ring, POOL_WINDOW, begin);
        g->runs[n_runs++] = (row_run){POOL_WINDOW,
                                      {cell, cell + n_entries},
                                      window_address(&g->store, &lists[POOL_WINDOW], begin)};
        begin += n_entries;
    }
    if (g->l->prog->n_states > 0) {
        const size_t row = (size_t)gpu_copy_row(g, s, s->committed);
        g->runs[n_runs++] =
            (row_run){POOL_RECURRENT,
                      {row, row + 1},
                      pages_address(&g->store.pools[POOL_RECURRENT], &lists[POOL_RECURRENT], 0)};
    }
    return transfer(g, g->runs, n_runs, to_host, err);
}

error_code gpu_restore(executor *ex, exec_sequence *sequence, const exec_checkpoint *checkpoint,
                       error_info *err) {
    gpu_executor *g = gpu_of(ex);
    device_sequence *s = gpu_device_sequence_of(g, sequence);
    TRY(gpu_check_sequence(g, s, err));
    finish_snapshot(g);
    state_sequence_restore(&g->store, sequence, checkpoint);
    s->n_saved = sequence->n_tokens;
    if (s->held != checkpoint) {
        s->held = NULL;
        TRY(transfer_sequence(g, s, 0, false, err));
        s->held = checkpoint;
    }
    return ERROR_NONE;
}

error_code gpu_snapshot(executor *ex, exec_sequence *sequence, exec_checkpoint **out,
                        error_info *err) {
    gpu_executor *g = gpu_of(ex);
    device_sequence *s = gpu_device_sequence_of(g, sequence);
    TRY(gpu_check_sequence(g, s, err));
    exec_checkpoint *checkpoint = NULL;
    TRY(state_checkpoint_create(&g->store, sequence, sequence->n_tokens, &checkpoint, err));
    finish_snapshot(g);
    const error_code code = s->n_saved < sequence->n_tokens
                                ? transfer_sequence(g, s, s->n_saved, true, err)
                                : ERROR_NONE;
    if (code != ERROR_NONE) {
        state_checkpoint_release(&g->store, checkpoint);
        return code;
    }
    s->n_saved = sequence->n_tokens;
    s->held = g->arriving = *out = checkpoint;
    g->arriving_from = sequence;
    return ERROR_NONE;
}

void gpu_checkpoint_release(executor *ex, exec_checkpoint *checkpoint) {
    gpu_executor *g = gpu_of(ex);
    for (device_sequence *s = g->device_sequences;
         s < g->device_sequences + ex->limits.max_sequences; s++) {
        s->held = s->held == checkpoint ? NULL : s->held;
    }
    if (checkpoint != NULL && checkpoint == g->arriving) {
        finish_snapshot(g);
    }
    state_checkpoint_release(&g->store, checkpoint);
}

void gpu_span_export(executor *ex, const exec_span *span, ledger_range range, void *bytes) {
    gpu_executor *g = gpu_of(ex);
    ASSERT(span->range.begin <= range.begin && range.end <= span->range.end);
    error_info ignored;
    if (check_span(g, span, &ignored) != ERROR_NONE ||
        transfer_global(g, &span->list, range, bytes, true, &ignored) != ERROR_NONE) {
        ex->has_lost_spans = true;
    }
}

error_code gpu_import(executor *ex, exec_sequence *sequence, const void *bytes, size_t n_entries,
                      error_info *err) {
    gpu_executor *g = gpu_of(ex);
    device_sequence *s = gpu_device_sequence_of(g, sequence);
    const page_list *list = &sequence->lists[POOL_GLOBAL];
    const ledger_range entries = {sequence->n_tokens, sequence->n_tokens + n_entries};
    TRY(gpu_check_sequence(g, s, err));
    TRY(grow(g, sequence, entries.end, state_sequence_extend, err));
    error_code code = arrange(g, err);
    if (code == ERROR_NONE) {
        code = transfer_global(g, list, entries, (uint8_t *)bytes, false, err);
    }
    device_pages_set_filled(&g->device_pages, list, pages_of(entries), true);
    s->is_lost |= code != ERROR_NONE;
    return code;
}

static void copy_bytes(uint8_t *in_pages, uint8_t *outside, size_t n_bytes, bool exports) {
    memcpy(exports ? outside : in_pages, exports ? in_pages : outside, n_bytes);
}

/* Exported, a checkpoint is its recurrent page and then the entries of its window. */
static void copy_checkpoint(const state_store *store, const exec_checkpoint *checkpoint,
                            uint8_t *bytes, bool exports) {
    const page_pool *recurrent = &store->pools[POOL_RECURRENT];
    if (recurrent->page_bytes > 0) {
        copy_bytes(pages_address(recurrent, &checkpoint->recurrent, 0), bytes,
                   recurrent->page_bytes, exports);
        bytes += recurrent->page_bytes;
    }
    const ledger_range window = state_window_entries(store, checkpoint->n_tokens);
    for (size_t begin = window.begin; begin < window.end;) {
        const size_t n_entries = ledger_range_count(page_part(begin, window.end));
        const size_t n_bytes = n_entries * store->entry_bytes[POOL_WINDOW];
        copy_bytes(window_address(store, &checkpoint->window, begin), bytes, n_bytes, exports);
        begin += n_entries;
        bytes += n_bytes;
    }
}

void gpu_checkpoint_export(executor *ex, const exec_checkpoint *checkpoint, void *bytes) {
    finish_snapshot(gpu_of(ex));
    copy_checkpoint(&gpu_of(ex)->store, checkpoint, bytes, true);
}

error_code gpu_checkpoint_import(executor *ex, const void *bytes, size_t n_tokens,
                                 exec_checkpoint **out, error_info *err) {
    state_store *store = &gpu_of(ex)->store;
    TRY(state_checkpoint_create(store, NULL, n_tokens, out, err));
    copy_checkpoint(store, *out, (uint8_t *)bytes, false);
    return ERROR_NONE;
}
