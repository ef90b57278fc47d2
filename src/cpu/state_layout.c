/* state_layout.c: the sizes of the pools, and where each layer lies in a page. */
#include "cpu/state.h"

#include "cpu/tile.h"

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

tile_format state_tile_format(const state_store *store, const kv_shape *cache) {
    return tile_format_of(cache->head_width, store->limits.key_type, store->limits.value_type);
}

/* Sets the page sizes and, once there is room for them, the offsets. */
static void lay_out_pages(state_store *store) {
    const program *prog = store->prog;
    region pages[POOL_COUNT] = {{0}};
    memset(store->entry_bytes, 0, sizeof store->entry_bytes);
    for (size_t i = 0; i < prog->n_caches; i++) {
        const kv_shape *cache = &prog->caches[i];
        const pool_kind kind = state_pool_of(cache);
        const tile_format format = state_tile_format(store, cache);
        const size_t offset = region_skip(&pages[kind], cache->n_heads, tile_bytes(&format));
        if (store->cache_offsets != NULL) {
            store->cache_offsets[i] = offset;
        }
        store->entry_bytes[kind] += cache->n_heads * tile_entry_bytes(&format);
        store->window = size_max(store->window, cache->window);
    }
    const size_t feature_bytes = prog->feature_width * sizeof(uint16_t);
    store->feature_offset = region_skip(&pages[POOL_GLOBAL], TILE_KEYS, feature_bytes);
    store->entry_bytes[POOL_GLOBAL] += feature_bytes;
    for (size_t i = 0; i < prog->n_states; i++) {
        const recurrent_shape *s = &prog->states[i];
        const size_t n_values = s->n_value_heads * s->key_width * s->value_width +
                                (s->conv_taps - 1) * recurrent_channels(s);
        const size_t offset = region_skip(&pages[POOL_RECURRENT], n_values, sizeof(float));
        if (store->state_offsets != NULL) {
            store->state_offsets[i] = offset;
        }
    }
    for (size_t kind = 0; kind < POOL_COUNT; kind++) {
        store->pools[kind].page_bytes = region_skip(&pages[kind], 0, 0);
    }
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
    return 2 * limits->max_sequences;
}

static void carve(state_store *store) {
    store->cache_offsets = region_take(&store->memory, store->prog->n_caches, sizeof(size_t));
    store->state_offsets = region_take(&store->memory, store->prog->n_states, sizeof(size_t));
    for (size_t kind = 0; kind < POOL_COUNT; kind++) {
        pages_carve(&store->pools[kind], &store->memory);
    }
}

state_store state_plan(const program *prog, const exec_limits *limits) {
    state_store store = {.prog = prog, .limits = *limits};
    lay_out_pages(&store);
    /* Either pool may get the whole budget for checkpoints: untouched pages cost nothing. */
    for (pool_kind kind = 0; kind < POOL_COUNT; kind++) {
        page_pool *pool = &store.pools[kind];
        const bool pinned = kind != POOL_GLOBAL && pool->page_bytes > 0;
        pool->n_pages =
            live_pages(&store, kind) + (pinned ? limits->checkpoint_bytes / pool->page_bytes : 0);
    }
    return store;
}

error_code state_reserve(state_store *store, error_info *err) {
    carve(store);
    TRY(region_reserve(&store->memory, "the context", err));
    carve(store);
    lay_out_pages(store);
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

uint8_t *state_tile(const state_store *store, const page_list *list, size_t number, size_t cache,
                    size_t head) {
    const kv_shape *shape = &store->prog->caches[cache];
    const tile_format format = state_tile_format(store, shape);
    return pages_address(&store->pools[state_pool_of(shape)], list, number) +
           store->cache_offsets[cache] + head * tile_bytes(&format);
}

uint16_t *state_feature(const state_store *store, const page_list *list, size_t entry) {
    uint8_t *page = pages_address(&store->pools[POOL_GLOBAL], list, entry / TILE_KEYS);
    return (uint16_t *)(page + store->feature_offset) +
           entry % TILE_KEYS * store->prog->feature_width;
}

float *state_recurrent(const state_store *store, const exec_sequence *sequence, size_t layer,
                       bool next) {
    next |= sequence->is_ahead;
    if (!next && sequence->n_tokens == 0) {
        return NULL;
    }
    uint8_t *page =
        pages_address(&store->pools[POOL_RECURRENT], &sequence->lists[POOL_RECURRENT], next);
    return (float *)(page + store->state_offsets[layer]);
}
