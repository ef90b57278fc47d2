/* sequence.c: a sequence's pages, through attaching and through the steps of its life. */
#include "exec/state/state.h"

#include "base/mem.h"

static size_t page_count(size_t n_tokens) {
    return pages_of((ledger_range){0, n_tokens}).end;
}

static void set_length(exec_sequence *sequence, size_t n_tokens) {
    sequence->n_tokens = sequence->n_reserved = sequence->n_stepped = n_tokens;
    sequence->is_ahead = false;
    sequence->part = (ledger_range){0, 1};
}

error_code state_sequence_create(state_store *store, exec_sequence **out, error_info *err) {
    const size_t n_pages = page_count(store->limits.context_tokens);
    const size_t n_ids = 2 * n_pages + 2 + MAX_STEP_CHECKPOINTS;
    exec_sequence *sequence = mem_alloc(1, sizeof *sequence + n_ids * sizeof(size_t));
    if (sequence == NULL) {
        return error_memory(err);
    }
    for (size_t kind = 0; kind < POOL_COUNT; kind++) {
        sequence->lists[kind].ids = sequence->ids + kind * n_pages;
    }
    pages_keep(&store->pools[POOL_RECURRENT], &sequence->lists[POOL_RECURRENT], 1, 1);
    set_length(sequence, 0);
    *out = sequence;
    return ERROR_NONE;
}

void state_sequence_destroy(state_store *store, exec_sequence *sequence) {
    for (size_t kind = 0; sequence != NULL && kind < POOL_COUNT; kind++) {
        pages_keep(&store->pools[kind], &sequence->lists[kind], 0, 0);
    }
    mem_free(sequence);
}

static void lengthen_without_steps(const state_store *store, exec_sequence *sequence,
                                   size_t n_tokens) {
    ASSERT(sequence->n_reserved == sequence->n_tokens);
    sequence->lacks_checkpoint |= n_tokens > sequence->n_tokens && state_needs_checkpoints(store);
    set_length(sequence, n_tokens);
}

void state_sequence_attach(state_store *store, exec_sequence *sequence, const exec_span *span,
                           size_t n_tokens) {
    ASSERT(sequence->n_tokens == span->range.begin);
    ASSERT(n_tokens >= span->range.begin && n_tokens <= span->range.end);
    /* The span's first page holds the entries before it too, and replaces the sequence's last. */
    pages_share(&store->pools[POOL_GLOBAL], &sequence->lists[POOL_GLOBAL], &span->list,
                (ledger_range){span->range.begin, n_tokens});
    lengthen_without_steps(store, sequence, n_tokens);
}

static error_code check_room(const state_store *store, const exec_sequence *sequence,
                             pool_kind kind, size_t n_tokens, error_info *err) {
    const page_pool *pool = &store->pools[kind];
    const page_list *list = &sequence->lists[kind];
    ASSERT(n_tokens <= store->limits.context_tokens);
    const size_t n_needed =
        page_count(n_tokens) - list->end + pages_must_copy(pool, list, sequence->n_tokens);
    if (n_needed > pages_free(pool)) {
        return error_set(err, ERROR_MEMORY, "the context is full: %zu pages needed, %zu free",
                         n_needed, pages_free(pool));
    }
    return ERROR_NONE;
}

static void take_room(state_store *store, exec_sequence *sequence, pool_kind kind,
                      size_t n_tokens) {
    pages_own(&store->pools[kind], &sequence->lists[kind], sequence->n_tokens);
    pages_grow(&store->pools[kind], &sequence->lists[kind], page_count(n_tokens));
}

error_code state_sequence_extend(state_store *store, exec_sequence *sequence, size_t n_tokens,
                                 error_info *err) {
    TRY(check_room(store, sequence, POOL_GLOBAL, n_tokens, err));
    take_room(store, sequence, POOL_GLOBAL, n_tokens);
    lengthen_without_steps(store, sequence, n_tokens);
    return ERROR_NONE;
}

void state_sequence_restore(state_store *store, exec_sequence *sequence,
                            const exec_checkpoint *checkpoint) {
    ASSERT(checkpoint->n_tokens == sequence->n_tokens);
    ASSERT(sequence->n_reserved == sequence->n_tokens);
    pages_keep(&store->pools[POOL_WINDOW], &sequence->lists[POOL_WINDOW], 0, 0);
    pages_share(&store->pools[POOL_WINDOW], &sequence->lists[POOL_WINDOW], &checkpoint->window,
                state_window_entries(store, sequence->n_tokens));
    pages_share(&store->pools[POOL_RECURRENT], &sequence->lists[POOL_RECURRENT],
                &checkpoint->recurrent, state_recurrent_entries(store));
    sequence->lacks_checkpoint = false;
}

error_code state_sequence_reserve(state_store *store, exec_sequence *sequence, size_t n_tokens,
                                  error_info *err) {
    ASSERT(!sequence->lacks_checkpoint);
    if (n_tokens <= sequence->n_reserved) {
        return ERROR_NONE;
    }
    TRY(check_room(store, sequence, POOL_GLOBAL, n_tokens, err));
    if (store->window > 0) {
        TRY(check_room(store, sequence, POOL_WINDOW, n_tokens, err));
        take_room(store, sequence, POOL_WINDOW, n_tokens);
    }
    take_room(store, sequence, POOL_GLOBAL, n_tokens);
    if (store->prog->n_states > 0) {
        pages_grow(&store->pools[POOL_RECURRENT], &sequence->lists[POOL_RECURRENT], 2);
    }
    sequence->n_reserved = n_tokens;
    return ERROR_NONE;
}

void state_sequence_begin_rows(exec_sequence *sequence, ledger_range rows) {
    ASSERT(rows.begin == sequence->n_stepped);
    ASSERT(rows.begin < rows.end && rows.end <= sequence->n_reserved);
    sequence->is_ahead = rows.begin > sequence->n_tokens;
    sequence->n_stepped = rows.end;
}

void state_sequence_plan_parts(state_store *store, exec_sequence *sequence, size_t n_checkpoints) {
    sequence->part = (ledger_range){0, 1 + n_checkpoints};
    if (store->prog->n_states > 0) {
        pages_grow(&store->pools[POOL_RECURRENT], &sequence->lists[POOL_RECURRENT],
                   2 + n_checkpoints);
    }
}

/* Page `number` becomes the committed one. */
static void advance_recurrent(state_store *store, page_list *list, size_t number) {
    if (store->prog->n_states > 0) {
        pages_keep(&store->pools[POOL_RECURRENT], list, number, list->end);
        list->end -= number;
        list->begin = 0;
        memmove(list->ids, list->ids + number, list->end * sizeof *list->ids);
    }
}

void state_sequence_commit_part(state_store *store, exec_sequence *sequence, size_t n_rows) {
    ASSERT(sequence->part.end > 1 && sequence->n_tokens + n_rows < sequence->n_stepped);
    sequence->n_tokens += n_rows;
    sequence->part.end--;
    advance_recurrent(store, &sequence->lists[POOL_RECURRENT], 1);
}

void state_sequence_commit(state_store *store, exec_sequence *sequence, size_t n_rows) {
    ASSERT(n_rows <= (sequence->is_ahead ? 0 : sequence->n_stepped - sequence->n_tokens));
    if (sequence->n_reserved == sequence->n_tokens) {
        return;
    }
    if (n_rows > 0) {
        advance_recurrent(store, &sequence->lists[POOL_RECURRENT], sequence->part.end);
    }
    set_length(sequence, sequence->n_tokens + n_rows);
    const ledger_range window = pages_of(state_window_entries(store, sequence->n_tokens));
    pages_keep(&store->pools[POOL_GLOBAL], &sequence->lists[POOL_GLOBAL], 0,
               page_count(sequence->n_tokens));
    pages_keep(&store->pools[POOL_WINDOW], &sequence->lists[POOL_WINDOW], window.begin, window.end);
    pages_keep(&store->pools[POOL_RECURRENT], &sequence->lists[POOL_RECURRENT], 0, 1);
}
