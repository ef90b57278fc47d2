/* index.h: the records that the tiers know of, found block by block along a ledger.
 *
 * A record is filed under the hash of all blocks before its own, and lists its own block's tokens
 * up to its end. So it stands alone: it needs no other record to be found or compared. */
#pragma once
#include "cache/tiers/folder.h"

typedef struct tier_item tier_item;
typedef struct tier_bucket tier_bucket;

typedef struct {
    tier_item *before, *after;
} tier_link;

typedef enum {
    TIER_LIST_ALL,
    TIER_LIST_RAM,
    TIER_LIST_JOBS,
    TIER_LIST_SELECTED,
    TIER_LIST_COUNT
} tier_list_id;

struct tier_item {
    tier_header header;
    tier_name name;
    uint64_t used_ns;
    uint8_t *payload; /* while it is in RAM or unwritten */
    bool is_in_ram, is_unwritten, is_on_disk, has_job;
    bool is_selected; /* to be erased, but for the entries before `n_needed` */
    size_t n_needed;
    const tier_item *found_after; /* while it is being selected: has the block before; or NULL */
    uint64_t serial;              /* in order of adding, from 1 */
    tier_link links[TIER_LIST_COUNT];
    ledger_entry tokens[];
};

/* Starts as {0}. */
typedef struct {
    tier_bucket *buckets;
    size_t n_buckets, n_items;
    uint64_t n_added;
    struct {
        tier_item *first, *last;
    } lists[TIER_LIST_COUNT];
} tier_index;

/* Adds an item that is nowhere yet; NULL if memory is short. */
tier_item *tier_index_add(tier_index *index, const tier_header *header, const ledger_entry *tokens);
/* Frees an item that is on no list but those of all and of the selected. */
void tier_index_remove(tier_index *index, tier_item *item);
void tier_index_free(tier_index *index);
/* What it takes in RAM with its payload. */
size_t tier_item_bytes(const tier_header *header);

/* With no `successor`, the item goes last. */
void tier_list_insert(tier_index *index, tier_list_id id, tier_item *item, tier_item *successor);
void tier_list_remove(tier_index *index, tier_list_id id, tier_item *item);

/* One block of a ledger; the last may be short, or empty. */
typedef struct {
    const ledger_entry *entries;
    size_t n_entries;
    ledger_range range;
    tier_key prefix;
} tier_block;

/* The block that holds entry `index`, which is at most `n_entries`. */
tier_block tier_block_at(ledger_key key, size_t n_entries, size_t index);
/* False, changing nothing, if the block is not whole. */
bool tier_block_advance(tier_block *block);

/* The next item that holds some of the block's state, in order of position; the first if `item` is
 * NULL. */
tier_item *tier_block_item(const tier_index *index, const tier_block *block, const tier_item *item);
/* Likewise, but of all that are filed under the block, in no useful order. */
tier_item *tier_block_any_item(const tier_index *index, const tier_block *block,
                               const tier_item *item);
/* Of those that hold none of its state, one that shares most with it is among these; some are NULL.
 */
void tier_block_neighbours(const tier_index *index, const tier_block *block, tier_item *out[2]);
/* How many entries, from 0, the item's ledger shares with the block's. */
size_t tier_block_shared(const tier_block *block, const tier_item *item);
