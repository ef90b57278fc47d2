/* item_sets.h: sorted sets of items, each stored once and named by a number.
 *
 * An item is a place in the code together with its context: the set of items at which its routine
 * returns. So a set stands for many stacks at once, and an ambiguous grammar does not multiply
 * them. A set refers only to older sets. All memory is reserved at the start. */
#pragma once
#include "base/error.h"

enum { ITEM_SETS_MAX_SETS = 1 << 17, ITEM_SETS_MAX_ITEMS = 1 << 20, ITEM_SET_EMPTY = 0 };

typedef struct {
    uint32_t at;
    uint32_t context;
    uint64_t count; /* the routine's register */
} item;

typedef struct {
    uint32_t begin, end;
    uint32_t next; /* in its bucket */
    uint32_t tag;  /* the owner's; 0 in a new set, and after item_sets_keep */
} item_set;

typedef struct {
    item *items;
    size_t n_items;
    item_set *sets;
    size_t n_sets;
    uint32_t *buckets;
    bool is_full; /* a set was lost, and came out empty; until item_sets_keep */
} item_sets;

MUST_USE error_code item_sets_init(item_sets *all, error_info *err);
void item_sets_free(item_sets *all); /* also after a failed init, or if it is {0} */

/* Items come in order, and closing gives the number of their set. */
void item_sets_add(item_sets *all, item it);
uint32_t item_sets_close(item_sets *all);

/* Drops every set that `roots` do not lead to, and renumbers the rest, in `roots` too. */
void item_sets_keep(item_sets *all, uint32_t *roots, size_t n_roots);

static inline const item *item_sets_begin(const item_sets *all, uint32_t set) {
    return all->items + all->sets[set].begin;
}

static inline const item *item_sets_end(const item_sets *all, uint32_t set) {
    return all->items + all->sets[set].end;
}
