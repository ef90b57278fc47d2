/* bytes.c: state as plain bytes, for the RAM and disk tiers.
 *
 * An entry is each cache's heads in program order, as tile.h gives them. A checkpoint is its
 * recurrent page and then the entries of its window. Only a holder's own entries are written, never
 * what else lies in its pages. */
#include "exec/state/state.h"

#include "exec/numerics/tile.h"

/* Copies from pages to `out`, or if that is NULL from `in` to pages; a tile at a time. */
static void transfer(const state_store *store, pool_kind kind, const page_list *list,
                     ledger_range entries, const uint8_t *in, uint8_t *out) {
    const program *prog = store->prog;
    for (size_t begin = entries.begin, end = 0; begin < entries.end; begin = end) {
        end = size_min(entries.end, size_round_up(begin + 1, TILE_KEYS));
        size_t offset_bytes = (begin - entries.begin) * store->entry_bytes[kind];
        for (size_t cache = 0; cache < prog->n_caches; cache++) {
            const kv_shape *shape = &prog->caches[cache];
            const tile_format format = state_tile_format(store, shape);
            for (size_t head = 0; state_pool_of(shape) == kind && head < shape->n_heads; head++) {
                uint8_t *tile = state_tile(store, list, begin / TILE_KEYS, cache, head);
                for (size_t i = begin; i < end; i++) {
                    const size_t at = offset_bytes + (i - begin) * store->entry_bytes[kind];
                    if (out != NULL) {
                        tile_extract(&format, tile, i % TILE_KEYS, out + at);
                    } else {
                        tile_insert(&format, in + at, tile, i % TILE_KEYS);
                    }
                }
                offset_bytes += tile_entry_bytes(&format);
            }
        }
    }
}

/* A feature ends its entry's bytes. */
static void transfer_features(const state_store *store, const page_list *list, ledger_range entries,
                              const uint8_t *in, uint8_t *out) {
    const size_t n_bytes = store->prog->feature_width * sizeof(uint16_t);
    for (size_t i = entries.begin; n_bytes > 0 && i < entries.end; i++) {
        const size_t at = (i + 1 - entries.begin) * store->entry_bytes[POOL_GLOBAL] - n_bytes;
        if (out != NULL) {
            memcpy(out + at, state_feature(store, list, i), n_bytes);
        } else {
            memcpy(state_feature(store, list, i), in + at, n_bytes);
        }
    }
}

void state_span_export(const state_store *store, const exec_span *span, ledger_range range,
                       void *bytes) {
    ASSERT(span->range.begin <= range.begin && range.end <= span->range.end);
    transfer(store, POOL_GLOBAL, &span->list, range, NULL, bytes);
    transfer_features(store, &span->list, range, NULL, bytes);
}

error_code state_sequence_import(state_store *store, exec_sequence *sequence, const void *bytes,
                                 size_t n_entries, error_info *err) {
    const ledger_range entries = {sequence->n_tokens, sequence->n_tokens + n_entries};
    TRY(state_sequence_extend(store, sequence, entries.end, err));
    transfer(store, POOL_GLOBAL, &sequence->lists[POOL_GLOBAL], entries, bytes, NULL);
    transfer_features(store, &sequence->lists[POOL_GLOBAL], entries, bytes, NULL);
    return ERROR_NONE;
}

size_t state_checkpoint_export_bytes(const state_store *store, size_t n_tokens) {
    return store->pools[POOL_RECURRENT].page_bytes +
           ledger_range_count(state_window_entries(store, n_tokens)) *
               store->entry_bytes[POOL_WINDOW];
}

void state_checkpoint_export(const state_store *store, const exec_checkpoint *checkpoint,
                             void *bytes) {
    const page_pool *recurrent = &store->pools[POOL_RECURRENT];
    if (recurrent->page_bytes > 0) {
        memcpy(bytes, pages_address(recurrent, &checkpoint->recurrent, 0), recurrent->page_bytes);
    }
    transfer(store, POOL_WINDOW, &checkpoint->window,
             state_window_entries(store, checkpoint->n_tokens), NULL,
             (uint8_t *)bytes + recurrent->page_bytes);
}

error_code state_checkpoint_import(state_store *store, const void *bytes, size_t n_tokens,
                                   exec_checkpoint **out, error_info *err) {
    TRY(state_checkpoint_create(store, NULL, n_tokens, out, err));
    const page_pool *recurrent = &store->pools[POOL_RECURRENT];
    if (recurrent->page_bytes > 0) {
        memcpy(pages_address(recurrent, &(*out)->recurrent, 0), bytes, recurrent->page_bytes);
    }
    transfer(store, POOL_WINDOW, &(*out)->window, state_window_entries(store, n_tokens),
             (const uint8_t *)bytes + recurrent->page_bytes, NULL);
    return ERROR_NONE;
}
