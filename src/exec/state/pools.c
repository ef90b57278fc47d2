/* pools.c: how many pages each pool has, whatever an executor keeps in them. */
#include "exec/state/state.h"

pool_kind state_pool_of(const kv_shape *cache) {
    return cache->window > 0 ? POOL_WINDOW : POOL_GLOBAL;
}

ledger_range state_window_entries(const state_store *store, size_t n_tokens) {
    if (store->window == 0) {
        return (ledger_range){0, 0};
    }
    return (ledger_range){n_tokens - size_min(n_tokens, store->window), n_tokens};
}

ledger_range state_recurrent_entries(const state_store *store) {
    return (ledger_range){0, store->prog->n_states > 0};
}

bool state_needs_checkpoints(const state_store *store) {
    return store->window > 0 || store->prog->n_states > 0;
}

/* The most pages that so many consecutive entries touch. */
static size_t pages_across(const state_store *store, size_t n_entries) {
    return size_div_up(size_min(n_entries, store->limits.context_tokens), TILE_KEYS) + 1;
}

/* What sequences and spans may hold. */
static size_t live_pages(const state_store *store, pool_kind kind) {
    const exec_limits *limits = &store->limits;
    if (kind == POOL_GLOBAL) {
        /* Each sequence may end in a page that it has hardly begun to fill. */
        return size_div_up(limits->context_tokens, TILE_KEYS) + limits->max_sequences;
    }
    if (kind == POOL_WINDOW) {
        /* The sequences share a step's rows, and each may begin a page with its last one. */
        const size_t n_shared = limits->max_sequences * (pages_across(store, store->window) + 1) +
                                limits->max_step_rows / TILE_KEYS;
        const size_t n_apart =
            limits->max_sequences * pages_across(store, store->window + limits->max_step_rows);
        /* One more for the moment in which a shared page and its copy are both held. */
        return size_min(n_shared, n_apart) + 1;
    }
    return 2 * limits->max_sequences + store->max_step_checkpoints;
}

state_store state_plan_pools(const program *prog, const exec_limits *limits,
                             const state_layout *layout) {
    state_store store = {.prog = prog, .limits = *limits};
    store.max_step_checkpoints = limits->checkpoint_bytes > 0 ? layout->max_step_checkpoints : 0;
    memcpy(store.entry_bytes, layout->entry_bytes, sizeof store.entry_bytes);
    for (size_t i = 0; i < prog->n_caches; i++) {
        store.window = size_max(store.window, prog->caches[i].window);
    }
    /* Either pool may get the whole budget for checkpoints: untouched pages cost nothing. */
    for (pool_kind kind = 0; kind < POOL_COUNT; kind++) {
        page_pool *pool = &store.pools[kind];
        pool->page_bytes = layout->page_bytes[kind];
        const bool pinned = kind != POOL_GLOBAL && pool->page_bytes > 0;
        pool->n_pages =
            live_pages(&store, kind) + (pinned ? limits->checkpoint_bytes / pool->page_bytes : 0);
    }
    return store;
}

static void carve(state_store *store) {
    store->cache_offsets = region_take(&store->memory, store->prog->n_caches, sizeof(size_t));
    store->state_offsets = region_take(&store->memory, store->prog->n_states, sizeof(size_t));
    for (size_t kind = 0; kind < POOL_COUNT; kind++) {
        pages_carve(&store->pools[kind], &store->memory);
    }
}

error_code state_reserve_pools(state_store *store, const char *purpose, error_info *err) {
    carve(store);
    TRY(region_reserve(&store->memory, purpose, err));
    carve(store);
    return ERROR_NONE;
}

void state_release(state_store *store) {
    for (size_t kind = 0; kind < POOL_COUNT; kind++) {
        ASSERT(pages_used(&store->pools[kind]) == 0);
    }
    region_release(&store->memory);
}

void state_measure(const state_store *store, exec_memory *memory) {
    region full = {0};
    memory->state_used_bytes = memory->checkpoint_used_bytes = 0;
    for (pool_kind kind = 0; kind < POOL_COUNT; kind++) {
        const page_pool *pool = &store->pools[kind];
        region_skip(&full, live_pages(store, kind), pool->page_bytes);
        memory->state_used_bytes += (pages_used(pool) - pool->n_pinned) * pool->page_bytes;
        memory->checkpoint_used_bytes += pool->n_pinned * pool->page_bytes;
    }
    memory->state_bytes = full.n_bytes;
    memory->one_checkpoint_bytes =
        pages_across(store, store->window) * store->pools[POOL_WINDOW].page_bytes +
        store->pools[POOL_RECURRENT].page_bytes;
}
