/* item_sets.c: hash-consing, and a collector that marks from the newest set down and then slides
 * the survivors together. Sliding keeps their order, so their items stay sorted. */
#include "grammar/item_sets.h"

#include "base/mem.h"
#include "base/str.h"

enum { N_BUCKETS = 1 << 14 };

error_code item_sets_init(item_sets *all, error_info *err) {
    *all = (item_sets){
        .items = mem_resize(NULL, ITEM_SETS_MAX_ITEMS, sizeof *all->items),
        .sets = mem_resize(NULL, ITEM_SETS_MAX_SETS, sizeof *all->sets),
        .n_sets = 1,
        .buckets = mem_alloc(N_BUCKETS, sizeof *all->buckets),
    };
    if (all->items == NULL || all->sets == NULL || all->buckets == NULL) {
        return error_memory(err);
    }
    all->sets[ITEM_SET_EMPTY] = (item_set){0};
    return ERROR_NONE;
}

void item_sets_free(item_sets *all) {
    mem_free(all->items);
    mem_free(all->sets);
    mem_free(all->buckets);
}

void item_sets_add(item_sets *all, item it) {
    all->is_full |= all->n_items == ITEM_SETS_MAX_ITEMS;
    if (!all->is_full) {
        all->items[all->n_items++] = it;
    }
}

static str bytes_of(const item_sets *all, item_set set) {
    return (str){(const char *)(all->items + set.begin), (set.end - set.begin) * sizeof(item)};
}

static uint32_t *bucket_of(const item_sets *all, item_set set) {
    return &all->buckets[str_hash(bytes_of(all, set)) % N_BUCKETS];
}

uint32_t item_sets_close(item_sets *all) {
    item_set fresh = {.begin = all->sets[all->n_sets - 1].end, .end = (uint32_t)all->n_items};
    all->n_items = fresh.begin;
    all->is_full |= all->n_sets == ITEM_SETS_MAX_SETS;
    if (all->is_full || fresh.begin == fresh.end) {
        return ITEM_SET_EMPTY;
    }
    uint32_t *bucket = bucket_of(all, fresh);
    for (uint32_t set = *bucket; set != ITEM_SET_EMPTY; set = all->sets[set].next) {
        if (str_equal(bytes_of(all, all->sets[set]), bytes_of(all, fresh))) {
            return set;
        }
    }
    fresh.next = *bucket;
    *bucket = (uint32_t)all->n_sets++;
    all->sets[*bucket] = fresh;
    all->n_items = fresh.end;
    return *bucket;
}

/* A set's tag is 1 if it is in use, and then becomes its new number. */
static void mark(item_sets *all, const uint32_t *roots, size_t n_roots) {
    for (size_t set = 0; set < all->n_sets; set++) {
        all->sets[set].tag = 0;
    }
    for (size_t i = 0; i < n_roots; i++) {
        all->sets[roots[i]].tag = 1;
    }
    for (size_t set = all->n_sets - 1; set > ITEM_SET_EMPTY; set--) {
        for (size_t i = all->sets[set].begin; all->sets[set].tag && i < all->sets[set].end; i++) {
            all->sets[all->items[i].context].tag = 1;
        }
    }
    all->sets[ITEM_SET_EMPTY].tag = 0;
    for (uint32_t set = 1, n_kept = 1; set < all->n_sets; set++) {
        all->sets[set].tag = all->sets[set].tag != 0 ? n_kept++ : 0;
    }
}

void item_sets_keep(item_sets *all, uint32_t *roots, size_t n_roots) {
    mark(all, roots, n_roots);
    for (size_t i = 0; i < n_roots; i++) {
        roots[i] = all->sets[roots[i]].tag;
    }
    for (size_t i = 0; i < all->n_items; i++) {
        all->items[i].context = all->sets[all->items[i].context].tag;
    }

    const size_t n_old = all->n_sets;
    memset(all->buckets, 0, N_BUCKETS * sizeof *all->buckets);
    all->n_sets = 1;
    all->n_items = 0;
    all->is_full = false;
    for (size_t set = 1; set < n_old; set++) {
        const item_set old = all->sets[set];
        if (old.tag != 0) {
            memmove(all->items + all->n_items, all->items + old.begin, bytes_of(all, old).len);
            all->n_items += old.end - old.begin;
            item_sets_close(all);
        }
    }
}
