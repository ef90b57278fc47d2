/* layout.c: where each layer lies in the native executor's pages. */
#include "exec/state/state.h"

#include "exec/numerics/latent_tile.h"
#include "exec/numerics/tile.h"

tile_format state_entry_format(const state_store *store, const kv_shape *cache) {
    if (cache->latent_width > 0) {
        tile_format latent =
            latent_format_of(cache->head_width, cache->latent_width, store->limits.key_type);
        latent.latent_block = cache->block_rows;
        return latent;
    }
    if (cache->is_index) {
        /* Rows score only the last entry of each block, so those lie together. */
        tile_format index =
            entry_format_of(cache->head_width, CACHE_F16, CACHE_F16, cache->block_rows);
        index.values.width = 0;
        return index;
    }
    const exec_limits *limits = &store->limits;
    return cache->block_rows > 0
               ? entry_format_of(cache->head_width, limits->key_type, limits->value_type, 1)
               : tile_format_of(cache->head_width, limits->key_type, limits->value_type);
}

tile_format state_tile_format(const state_store *store, const kv_shape *cache) {
    const tile_format format = state_entry_format(store, cache);
    if (cache->ratio == 0) {
        return format;
    }
    /* A slice is plain bytes, which a tile by entry keeps as halves. */
    const size_t width = size_div_up(tile_entry_bytes(&format), cache->ratio * sizeof(uint16_t));
    return (tile_format){.head_width = width,
                         .keys = {.type = CACHE_F16, .bits = HALF_BITS, .width = width},
                         .values = {.type = CACHE_F16, .bits = HALF_BITS},
                         .entry_step = 1};
}

/* Also sets the store's offsets, once there is room for them. */
static state_layout lay_out_pages(state_store *store) {
    const program *prog = store->prog;
    region pages[POOL_COUNT] = {{0}};
    state_layout layout = {.max_step_checkpoints = MAX_STEP_CHECKPOINTS};
    for (size_t i = 0; i < prog->n_caches; i++) {
        const kv_shape *cache = &prog->caches[i];
        const pool_kind kind = state_pool_of(cache);
        const tile_format format = state_tile_format(store, cache);
        const size_t offset = region_skip(&pages[kind], cache->n_heads, tile_bytes(&format));
        if (store->cache_offsets != NULL) {
            store->cache_offsets[i] = offset;
        }
        layout.entry_bytes[kind] += cache->n_heads * tile_entry_bytes(&format);
    }
    const size_t feature_bytes = prog->feature_width * sizeof(uint16_t);
    store->feature_offset = region_skip(&pages[POOL_GLOBAL], TILE_KEYS, feature_bytes);
    layout.entry_bytes[POOL_GLOBAL] += feature_bytes;
    for (size_t i = 0; i < prog->n_states; i++) {
        const recurrent_shape *s = &prog->states[i];
        const size_t n_values = s->n_value_heads * s->key_width * s->value_width +
                                (s->conv_taps - 1) * recurrent_channels(s);
        const size_t offset = region_skip(&pages[POOL_RECURRENT],
                                          s->n_sums > 0 ? s->n_sums : n_values, sizeof(float));
        if (store->state_offsets != NULL) {
            store->state_offsets[i] = offset;
        }
    }
    for (size_t kind = 0; kind < POOL_COUNT; kind++) {
        layout.page_bytes[kind] = region_skip(&pages[kind], 0, 0);
    }
    return layout;
}

state_store state_plan(const program *prog, const exec_limits *limits) {
    const state_layout layout = lay_out_pages(&(state_store){.prog = prog, .limits = *limits});
    return state_plan_pools(prog, limits, &layout);
}

error_code state_reserve(state_store *store, error_info *err) {
    TRY(state_reserve_pools(store, "the context", err));
    lay_out_pages(store);
    return ERROR_NONE;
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

float *state_recurrent_in(const state_store *store, const exec_sequence *sequence, size_t layer,
                          size_t number) {
    if (number == 0 && sequence->n_tokens == 0) {
        return NULL;
    }
    uint8_t *page =
        pages_address(&store->pools[POOL_RECURRENT], &sequence->lists[POOL_RECURRENT], number);
    return (float *)(page + store->state_offsets[layer]);
}

float *state_recurrent(const state_store *store, const exec_sequence *sequence, size_t layer,
                       bool next) {
    const bool is_later = next || sequence->is_ahead;
    return state_recurrent_in(store, sequence, layer,
                              is_later ? sequence->part.end : sequence->part.begin);
}
