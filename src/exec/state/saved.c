/* saved.c: spans and checkpoints, the state that outlives a sequence. */
#include "exec/state/state.h"

#include "base/mem.h"

static page_list empty_list_at(size_t number, size_t *ids, bool pins) {
    return (page_list){.begin = number, .end = number, .base = number, .ids = ids, .pins = pins};
}

static error_code span_create(state_store *store, const page_list *from, ledger_range range,
                              exec_span **out, error_info *err) {
    ASSERT(range.begin < range.end);
    const ledger_range numbers = pages_of(range);
    exec_span *span = mem_alloc(1, sizeof *span + ledger_range_count(numbers) * sizeof(size_t));
    if (span == NULL) {
        return error_memory(err);
    }
    span->range = range;
    span->list = empty_list_at(numbers.begin, span->ids, false);
    pages_share(&store->pools[POOL_GLOBAL], &span->list, from, range);
    *out = span;
    return ERROR_NONE;
}

error_code state_span_capture(state_store *store, const exec_sequence *sequence, ledger_range range,
                              exec_span **out, error_info *err) {
    ASSERT(range.end <= sequence->n_tokens);
    return span_create(store, &sequence->lists[POOL_GLOBAL], range, out, err);
}

error_code state_span_split(state_store *store, exec_span *span, size_t n_tokens, exec_span **tail,
                            error_info *err) {
    ASSERT(span->range.begin < n_tokens);
    TRY(span_create(store, &span->list, (ledger_range){n_tokens, span->range.end}, tail, err));
    span->range.end = n_tokens;
    pages_keep(&store->pools[POOL_GLOBAL], &span->list, 0, pages_of(span->range).end);
    return ERROR_NONE;
}

void state_span_share(state_store *store, exec_span *span, const exec_sequence *sequence) {
    ASSERT(span->range.end <= sequence->n_tokens);
    pages_share(&store->pools[POOL_GLOBAL], &span->list, &sequence->lists[POOL_GLOBAL],
                span->range);
}

size_t state_span_bytes(const state_store *store, const exec_span *span) {
    return (span->list.end - span->list.begin) * store->pools[POOL_GLOBAL].page_bytes;
}

void state_span_release(state_store *store, exec_span *span) {
    if (span != NULL) {
        pages_keep(&store->pools[POOL_GLOBAL], &span->list, 0, 0);
        mem_free(span);
    }
}

/* What pinning these entries would add; without a sequence, they get pages of their own. */
static size_t unpinned_bytes(const state_store *store, const exec_sequence *sequence,
                             pool_kind kind, ledger_range entries) {
    const page_pool *pool = &store->pools[kind];
    const ledger_range numbers = pages_of(entries);
    return pool->page_bytes * (sequence != NULL
                                   ? pages_count_pinned(pool, &sequence->lists[kind], numbers, 0)
                                   : ledger_range_count(numbers));
}

static void pin(state_store *store, const exec_sequence *sequence, pool_kind kind,
                ledger_range entries, size_t *ids, page_list *list) {
    *list = empty_list_at(pages_of(entries).begin, ids, true);
    if (sequence != NULL) {
        pages_share(&store->pools[kind], list, &sequence->lists[kind], entries);
    } else {
        pages_grow(&store->pools[kind], list, pages_of(entries).end);
    }
}

error_code state_checkpoint_create(state_store *store, const exec_sequence *sequence,
                                   size_t n_tokens, exec_checkpoint **out, error_info *err) {
    ASSERT(n_tokens > 0 && state_needs_checkpoints(store));
    ASSERT(sequence == NULL || (sequence->n_tokens == n_tokens && !sequence->lacks_checkpoint));
    const ledger_range window = state_window_entries(store, n_tokens);
    const ledger_range recurrent = state_recurrent_entries(store);
    exec_memory memory;
    state_measure(store, &memory);
    const size_t n_bytes = unpinned_bytes(store, sequence, POOL_WINDOW, window) +
                           unpinned_bytes(store, sequence, POOL_RECURRENT, recurrent);
    if (n_bytes > store->limits.checkpoint_bytes - memory.checkpoint_used_bytes) {
        return error_set(err, ERROR_MEMORY, "a checkpoint needs %zu bytes, and %zu are free",
                         n_bytes, store->limits.checkpoint_bytes - memory.checkpoint_used_bytes);
    }
    const size_t n_ids = 1 + ledger_range_count(pages_of(window));
    exec_checkpoint *checkpoint = mem_alloc(1, sizeof *checkpoint + n_ids * sizeof(size_t));
    if (checkpoint == NULL) {
        return error_memory(err);
    }
    checkpoint->n_tokens = n_tokens;
    pin(store, sequence, POOL_RECURRENT, recurrent, checkpoint->ids, &checkpoint->recurrent);
    pin(store, sequence, POOL_WINDOW, window, checkpoint->ids + 1, &checkpoint->window);
    *out = checkpoint;
    return ERROR_NONE;
}

static size_t sole_bytes(const page_pool *pool, const page_list *list) {
    return pool->page_bytes *
           pages_count_pinned(pool, list, (ledger_range){list->begin, list->end}, 1);
}

size_t state_checkpoint_bytes(const state_store *store, const exec_checkpoint *checkpoint) {
    return sole_bytes(&store->pools[POOL_WINDOW], &checkpoint->window) +
           sole_bytes(&store->pools[POOL_RECURRENT], &checkpoint->recurrent);
}

void state_checkpoint_release(state_store *store, exec_checkpoint *checkpoint) {
    if (checkpoint != NULL) {
        pages_keep(&store->pools[POOL_WINDOW], &checkpoint->window, 0, 0);
        pages_keep(&store->pools[POOL_RECURRENT], &checkpoint->recurrent, 0, 0);
        mem_free(checkpoint);
    }
}
