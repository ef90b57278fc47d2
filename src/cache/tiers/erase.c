/* erase.c: selects the records that descend from a prefix, and drops what nobody needs. */
#include "base/mem.h"
#include "cache/tiers/store.h"

size_t tiers_count_needed(tiers *t, ledger_key key, size_t n_entries) {
    size_t n_needed = 0;
    tier_block block = tier_block_at(key, n_entries, 0);
    os_monitor_lock(t->monitor);
    do {
        for (tier_item *item = NULL;
             (item = tier_block_any_item(&t->index, &block, item)) != NULL;) {
            const size_t n_shared = tier_block_shared(&block, item);
            if (n_shared < item->header.range.end) {
                n_needed = size_max(n_needed, n_shared);
            }
        }
    } while (tier_block_advance(&block));
    os_monitor_unlock(t->monitor);
    return n_needed;
}

static void select_block(tiers *t, const tier_block *block, size_t n_kept,
                         const tier_item *found_after) {
    for (tier_item *item = NULL; (item = tier_block_any_item(&t->index, block, item)) != NULL;) {
        if (!item->is_selected &&
            (block->range.begin > n_kept || tier_block_shared(block, item) > n_kept)) {
            item->is_selected = true;
            item->n_needed = n_kept;
            item->found_after = found_after;
            tier_list_insert(&t->index, TIER_LIST_SELECTED, item, NULL);
        }
    }
}

static void spare(tiers *t, ledger_key key, size_t n_entries) {
    tier_block block = tier_block_at(key, n_entries, 0);
    do {
        for (tier_item *item = NULL; (item = tier_block_item(&t->index, &block, item)) != NULL;) {
            item->n_needed = size_max(item->n_needed, tier_block_shared(&block, item));
        }
    } while (tier_block_advance(&block));
}

/* All entries up to the end of an item that was found from `key`. NULL if memory is short. */
static ledger_entry *entries_of(const tier_item *item, ledger_key key) {
    size_t n_left = item->header.range.end;
    ledger_entry *entries = mem_resize(NULL, n_left, sizeof *entries);
    if (entries == NULL) {
        return NULL;
    }
    for (; item != NULL; item = item->found_after) {
        const ledger_range listed = tier_record_listed(&item->header);
        memcpy(entries + listed.begin, item->tokens, ledger_range_count(listed) * sizeof *entries);
        n_left = listed.begin;
    }
    memcpy(entries, key.entries, n_left * sizeof *entries);
    return entries;
}

/* The last first: a branch's end spares all that precedes it. */
static void spare_since(tiers *t, ledger_key key, const tier_item *last_before, tier_sparer *spares,
                        void *context) {
    for (const tier_item *item = t->index.lists[TIER_LIST_SELECTED].last; item != last_before;
         item = item->links[TIER_LIST_SELECTED].before) {
        const size_t n_entries = item->header.range.end;
        ledger_entry *entries = item->n_needed < n_entries ? entries_of(item, key) : NULL;
        const ledger_key branch = {entries, key.scope};
        if (entries != NULL && spares(context, branch, n_entries)) {
            spare(t, branch, n_entries);
        }
        mem_free(entries);
    }
}

void tiers_select(tiers *t, ledger_key key, size_t n_entries, size_t n_kept, tier_sparer *spares,
                  void *context) {
    os_monitor_lock(t->monitor);
    const tier_item *last_before = t->index.lists[TIER_LIST_SELECTED].last;
    tier_block block = tier_block_at(key, n_entries, n_kept);
    do {
        select_block(t, &block, n_kept, NULL);
    } while (tier_block_advance(&block));

    /* A record that ends its block gives the prefix of the next, on a branch that `key` leaves. */
    const tier_item *item = last_before != NULL ? last_before->links[TIER_LIST_SELECTED].after
                                                : t->index.lists[TIER_LIST_SELECTED].first;
    for (; item != NULL; item = item->links[TIER_LIST_SELECTED].after) {
        const ledger_range listed = tier_record_listed(&item->header);
        if (ledger_range_count(listed) == TIER_BLOCK_TOKENS) {
            block.range = (ledger_range){listed.end, listed.end};
            block.prefix = tier_next_prefix(item->header.prefix, item->tokens);
            select_block(t, &block, n_kept, item);
        }
    }
    if (spares != NULL) {
        spare_since(t, key, last_before, spares, context);
    }
    os_monitor_unlock(t->monitor);
}

void tiers_spare(tiers *t, ledger_key key, size_t n_entries) {
    os_monitor_lock(t->monitor);
    spare(t, key, n_entries);
    os_monitor_unlock(t->monitor);
}

/* Replaces a segment by the entries that are needed. */
static void shorten(tiers *t, tier_item *item) {
    const tier_header head =
        tier_header_for(t->ex, &t->origin, TIER_SEGMENT, item->header.prefix,
                        (ledger_range){item->header.range.begin, item->n_needed});
    ledger_entry tokens[TIER_BLOCK_TOKENS];
    memcpy(tokens, item->tokens, ledger_range_count(tier_record_listed(&head)) * sizeof *tokens);
    const unsigned places = tier_store_places(item);
    const uint8_t *bytes = NULL;
    void *copy = NULL;
    error_info err;
    const error_code code = tier_store_read(t, item, &bytes, &copy, &err);
    if (code == ERROR_NOT_FOUND) {
        return;
    }
    if (code == ERROR_NONE && copy == NULL &&
        (copy = mem_resize(NULL, head.payload_bytes, 1)) != NULL) {
        memcpy(copy, bytes, head.payload_bytes);
    }
    tier_store_drop(t, item);
    bool is_deferred = false;
    item = copy != NULL ? tier_store_add(t, &head, tokens, places, &is_deferred) : NULL;
    if (item != NULL) {
        memcpy(item->payload, copy, head.payload_bytes);
    }
    mem_free(copy);
}

void tiers_erase_selected(tiers *t) {
    os_monitor_lock(t->monitor);
    tier_store_flush(t);
    tier_store_tick(t);
    for (tier_item *item; (item = t->index.lists[TIER_LIST_SELECTED].first) != NULL;) {
        tier_list_remove(&t->index, TIER_LIST_SELECTED, item);
        item->is_selected = false;
        if (item->n_needed >= item->header.range.end) {
            continue;
        }
        if (item->n_needed > item->header.range.begin) {
            shorten(t, item);
        } else {
            tier_store_drop(t, item);
        }
    }
    tier_store_flush(t);
    os_monitor_unlock(t->monitor);
}
