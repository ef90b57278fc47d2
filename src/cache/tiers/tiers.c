/* tiers.c: what a ledger finds in the stored records, and which records it adds to them. */
#include "cache/tiers/tiers.h"

#include "base/mem.h"
#include "cache/tiers/store.h"

/* What the tiers hold of one block of a ledger, entry by entry. */
typedef struct {
    tier_item *sources[TIER_BLOCK_TOKENS]; /* the quickest to read, or NULL */
    uint8_t places[TIER_BLOCK_TOKENS];
} coverage;

error_code tiers_create(executor *ex, const tiers_options *options, tiers **out, error_info *err) {
    tiers *t = mem_alloc(1, sizeof *t);
    if (t == NULL) {
        return error_memory(err);
    }
    t->ex = ex;
    const error_code code = tier_store_open(t, options, err);
    if (code != ERROR_NONE) {
        tiers_destroy(t);
        return code;
    }
    *out = t;
    return ERROR_NONE;
}

void tiers_destroy(tiers *t) {
    if (t != NULL) {
        tier_store_close(t);
        mem_free(t);
    }
}

void tiers_set_model(tiers *t, tier_key model) {
    os_monitor_lock(t->monitor);
    t->origin.model = model;
    t->lacks_model = false;
    os_monitor_unlock(t->monitor);
}

tiers_usage tiers_measure(tiers *t) {
    os_monitor_lock(t->monitor);
    const tiers_usage usage = t->usage;
    os_monitor_unlock(t->monitor);
    return usage;
}

void tiers_flush(tiers *t) {
    os_monitor_lock(t->monitor);
    tier_store_drain(t);
    os_monitor_unlock(t->monitor);
}

static unsigned places_wanted(const tiers *t, tier_offer offer) {
    return (offer == TIER_LEAVING && t->ram_cap_bytes > 0 ? TIER_TO_RAM : 0) |
           (t->folder.path != NULL ? TIER_TO_DISK : 0);
}

static tier_item *quicker(tier_item *best, tier_item *item) {
    return best == NULL || (best->payload == NULL && item->payload != NULL) ? item : best;
}

/* The end of the entries that a segment holds of this ledger; at most their start if none. */
static size_t segment_end(const tier_block *block, const tier_item *item) {
    const bool is_usable = item->header.kind == TIER_SEGMENT && tier_store_places(item) != 0;
    return is_usable ? tier_block_shared(block, item) : 0;
}

static bool is_checkpoint_of(const tier_block *block, const tier_item *item) {
    return item->header.kind == TIER_CHECKPOINT && tier_store_places(item) != 0 &&
           tier_block_shared(block, item) == item->header.range.end;
}

static void survey(const tiers *t, const tier_block *block, coverage *held) {
    *held = (coverage){0};
    for (tier_item *item = NULL; (item = tier_block_item(&t->index, block, item)) != NULL;) {
        const size_t end = segment_end(block, item);
        for (size_t i = item->header.range.begin; i < end; i++) {
            const size_t at = i - block->range.begin;
            held->sources[at] = quicker(held->sources[at], item);
            held->places[at] |= tier_store_places(item);
        }
    }
}

/* The checkpoint at the end of the ledger, whose last block this is; or NULL. */
static tier_item *final_checkpoint(const tiers *t, const tier_block *block, unsigned *places) {
    tier_item *best = NULL;
    for (tier_item *item = NULL; (item = tier_block_item(&t->index, block, item)) != NULL;) {
        if (item->header.range.end == block->n_entries && is_checkpoint_of(block, item)) {
            best = quicker(best, item);
            *places |= tier_store_places(item);
        }
    }
    return best;
}

/* Uses the segments of a prefix, each worth less than those before it, and perhaps the checkpoint
 * at its end. Earlier checkpoints are not needed, so they are left to age. */
static void use_prefix(tiers *t, ledger_key key, size_t n_entries, tier_kind kind) {
    tier_item *previous = NULL;
    tier_block block = tier_block_at(key, n_entries, 0);
    do {
        for (tier_item *item = NULL; (item = tier_block_item(&t->index, &block, item)) != NULL;) {
            const ledger_range range = item->header.range;
            if (segment_end(&block, item) > range.begin ||
                (kind == TIER_CHECKPOINT && range.end == n_entries &&
                 is_checkpoint_of(&block, item))) {
                previous = tier_store_use(t, item, previous);
            }
        }
    } while (tier_block_advance(&block));
}

static void begin_use(tiers *t, ledger_key key, size_t n_entries, tier_kind kind) {
    os_monitor_lock(t->monitor);
    tier_store_tick(t);
    use_prefix(t, key, n_entries, kind);
}

static void end_use(tiers *t) {
    tier_store_dispatch(t);
    os_monitor_unlock(t->monitor);
}

static tier_item *add_item(tiers *t, const tier_block *block, tier_kind kind, ledger_range range,
                           unsigned places, bool *is_deferred) {
    if (places == 0) {
        return NULL;
    }
    const tier_header header = tier_header_for(t->ex, &t->origin, kind, block->prefix, range);
    return tier_store_add(t, &header, block->entries + block->range.begin, places, is_deferred);
}

/* Adds a segment for each run of entries that the same places lack. */
static void offer_block(tiers *t, const tier_block *block, const exec_span *span, size_t begin,
                        unsigned wanted, bool *is_deferred) {
    coverage held;
    survey(t, block, &held);
    const size_t first = block->range.begin;
    for (ledger_range run = {begin, begin}; run.begin < block->range.end; run.begin = run.end) {
        const unsigned lacking = wanted & ~held.places[run.begin - first];
        while (run.end < block->range.end && (wanted & ~held.places[run.end - first]) == lacking) {
            run.end++;
        }
        tier_item *item = add_item(t, block, TIER_SEGMENT, run, lacking, is_deferred);
        if (item != NULL) {
            t->ex->verbs->span_export(t->ex, span, run, item->payload);
            if (t->ex->has_lost_spans) {
                tier_store_drop(t, item);
            }
            tier_store_dispatch(t);
        }
    }
}

bool tiers_offer_span(tiers *t, ledger_key key, const exec_span *span, ledger_range range,
                      tier_offer offer) {
    const unsigned wanted = places_wanted(t, offer);
    if (wanted == 0 || t->ex->entry_bytes == 0 || range.begin == range.end) {
        return true;
    }
    bool is_deferred = false;
    begin_use(t, key, range.end, TIER_SEGMENT);
    tier_block block = tier_block_at(key, range.end, range.begin);
    do {
        offer_block(t, &block, span, size_max(range.begin, block.range.begin), wanted,
                    &is_deferred);
    } while (!is_deferred && tier_block_advance(&block));
    use_prefix(t, key, range.end, TIER_SEGMENT);
    end_use(t);
    return !is_deferred;
}

bool tiers_offer_checkpoint(tiers *t, ledger_key key, size_t n_entries,
                            const exec_checkpoint *checkpoint, tier_offer offer) {
    const unsigned wanted = places_wanted(t, offer);
    if (wanted == 0) {
        return true;
    }
    bool is_deferred = false;
    begin_use(t, key, n_entries, TIER_CHECKPOINT);
    const tier_block block = tier_block_at(key, n_entries, n_entries - 1);
    unsigned places = 0;
    final_checkpoint(t, &block, &places);
    tier_item *item = add_item(t, &block, TIER_CHECKPOINT, (ledger_range){n_entries, n_entries},
                               wanted & ~places, &is_deferred);
    if (item != NULL) {
        t->ex->verbs->checkpoint_export(t->ex, checkpoint, item->payload);
        use_prefix(t, key, n_entries, TIER_CHECKPOINT);
    }
    end_use(t);
    return !is_deferred;
}

/* How far the block's segments extend the first `n_held` entries. */
static size_t reach(const tiers *t, const tier_block *block, size_t n_held) {
    if (t->ex->entry_bytes == 0) {
        return size_max(n_held, block->range.end);
    }
    for (tier_item *item = NULL; (item = tier_block_item(&t->index, block, item)) != NULL;) {
        if (item->header.range.begin <= n_held && item->header.range.end > n_held) {
            n_held = size_max(n_held, segment_end(block, item));
        }
    }
    return n_held;
}

size_t tiers_find(tiers *t, ledger_key key, size_t n_entries, size_t n_held) {
    size_t n_checkpoint = 0;
    tier_block block = tier_block_at(key, n_entries, 0);
    os_monitor_lock(t->monitor);
    do {
        n_held = reach(t, &block, n_held);
        for (tier_item *item = NULL; (item = tier_block_item(&t->index, &block, item)) != NULL;) {
            if (item->header.range.end <= n_held && is_checkpoint_of(&block, item)) {
                n_checkpoint = item->header.range.end;
            }
        }
    } while (t->index.n_items > 0 && n_held >= block.range.end && tier_block_advance(&block));
    os_monitor_unlock(t->monitor);
    return t->ex->needs_checkpoints ? n_checkpoint : ledger_cut_before(key.entries, n_held);
}

bool tiers_disk_is_busy(tiers *t) {
    os_monitor_lock(t->monitor);
    const bool is_busy = tier_store_is_busy(t);
    os_monitor_unlock(t->monitor);
    return is_busy;
}

static size_t count_on_disk(const tiers *t, ledger_key key, size_t n_entries) {
    size_t n_spanned = 0;
    tier_block block = tier_block_at(key, n_entries, 0);
    do {
        coverage held;
        survey(t, &block, &held);
        while (n_spanned < block.range.end &&
               (held.places[n_spanned - block.range.begin] & TIER_TO_DISK) != 0) {
            n_spanned++;
        }
    } while (n_spanned == block.range.end && tier_block_advance(&block));
    return n_spanned;
}

tiers_on_disk tiers_find_on_disk(tiers *t, ledger_key key, size_t n_entries) {
    if (t->folder.path == NULL) {
        return (tiers_on_disk){n_entries, true};
    }
    const tier_block last = tier_block_at(key, n_entries, n_entries - 1);
    unsigned places = 0;
    os_monitor_lock(t->monitor);
    final_checkpoint(t, &last, &places);
    const size_t n_spanned = t->ex->entry_bytes > 0 ? count_on_disk(t, key, n_entries) : n_entries;
    os_monitor_unlock(t->monitor);
    return (tiers_on_disk){n_spanned, (places & TIER_TO_DISK) != 0};
}

/* `item` may be NULL. */
static void compare_parting(const tier_block *block, const tier_item *item, tiers_parting *best) {
    if (item == NULL) {
        return;
    }
    const size_t n_shared = tier_block_shared(block, item);
    const size_t n_sequel = size_min(item->header.range.end - n_shared, COUNT_OF(best->sequel));
    if (n_shared > best->n_shared || (n_shared == best->n_shared && n_sequel > best->n_sequel)) {
        *best = (tiers_parting){.n_shared = n_shared, .n_sequel = n_sequel};
        memcpy(best->sequel, item->tokens + (n_shared - block->range.begin),
               n_sequel * sizeof *best->sequel);
    }
}

tiers_parting tiers_find_parting(tiers *t, ledger_key key, size_t n_entries) {
    tiers_parting best = {0};
    tier_block block = tier_block_at(key, n_entries, 0);
    os_monitor_lock(t->monitor);
    do {
        for (tier_item *item = NULL; (item = tier_block_item(&t->index, &block, item)) != NULL;) {
            compare_parting(&block, item, &best);
        }
        tier_item *neighbours[2];
        tier_block_neighbours(&t->index, &block, neighbours);
        compare_parting(&block, neighbours[0], &best);
        compare_parting(&block, neighbours[1], &best);
    } while (t->index.n_items > 0 && tier_block_advance(&block));
    os_monitor_unlock(t->monitor);
    return best;
}

static error_code not_stored(size_t n_entries, error_info *err) {
    return error_set(err, ERROR_NOT_FOUND, "the state at %zu tokens is no longer stored",
                     n_entries);
}

static error_code read_block(tiers *t, const tier_block *block, size_t *n_read, tier_sink *sink,
                             void *context, error_info *err) {
    coverage held;
    survey(t, block, &held);
    while (*n_read < block->range.end) {
        tier_item *item = held.sources[*n_read - block->range.begin];
        if (item == NULL) {
            return not_stored(*n_read, err);
        }
        const uint8_t *bytes = NULL;
        void *scratch = NULL;
        TRY(tier_store_read(t, item, &bytes, &scratch, err));
        const ledger_range piece = {*n_read, segment_end(block, item)};
        bytes += (piece.begin - item->header.range.begin) * t->ex->entry_bytes;
        const error_code code = sink(context, piece, bytes, err);
        mem_free(scratch);
        TRY(code);
        *n_read = piece.end;
    }
    return ERROR_NONE;
}

error_code tiers_read_span(tiers *t, ledger_key key, ledger_range *range, tier_sink *sink,
                           void *context, error_info *err) {
    if (range->begin >= range->end) {
        return ERROR_NONE;
    }
    error_code code = ERROR_NONE;
    begin_use(t, key, range->end, TIER_SEGMENT);
    tier_block block = tier_block_at(key, range->end, range->begin);
    do {
        if (t->ex->entry_bytes > 0) {
            code = read_block(t, &block, &range->begin, sink, context, err);
        } else if (range->begin < block.range.end) {
            code = sink(context, (ledger_range){range->begin, block.range.end}, "", err);
            range->begin = code == ERROR_NONE ? block.range.end : range->begin;
        }
    } while (code == ERROR_NONE && tier_block_advance(&block));
    end_use(t);
    return code;
}

error_code tiers_read_checkpoint(tiers *t, ledger_key key, size_t n_entries, tier_sink *sink,
                                 void *context, error_info *err) {
    begin_use(t, key, n_entries, TIER_CHECKPOINT);
    const tier_block block = tier_block_at(key, n_entries, n_entries - 1);
    unsigned places = 0;
    tier_item *item = final_checkpoint(t, &block, &places);
    const uint8_t *bytes = NULL;
    void *scratch = NULL;
    error_code code =
        item != NULL ? tier_store_read(t, item, &bytes, &scratch, err) : not_stored(n_entries, err);
    if (code == ERROR_NONE) {
        code = sink(context, (ledger_range){n_entries, n_entries}, bytes, err);
    }
    mem_free(scratch);
    end_use(t);
    return code;
}

typedef struct {
    executor *ex;
    exec_sequence *sequence;
    exec_checkpoint **checkpoint;
} importer;

static error_code import(void *context, ledger_range range, const void *bytes, error_info *err) {
    const importer *to = context;
    executor *ex = to->ex;
    return to->sequence != NULL
               ? ex->verbs->import(ex, to->sequence, bytes, ledger_range_count(range), err)
               : ex->verbs->checkpoint_import(ex, bytes, range.end, to->checkpoint, err);
}

error_code tiers_load_span(tiers *t, ledger_key key, ledger_range *range, exec_sequence *sequence,
                           error_info *err) {
    return tiers_read_span(t, key, range, import, &(importer){t->ex, sequence, NULL}, err);
}

error_code tiers_load_checkpoint(tiers *t, ledger_key key, size_t n_entries, exec_checkpoint **out,
                                 error_info *err) {
    return tiers_read_checkpoint(t, key, n_entries, import, &(importer){t->ex, NULL, out}, err);
}
