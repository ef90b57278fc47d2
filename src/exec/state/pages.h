/* pages.h: a pool of equal pages with counted holders, and lists of them.
 *
 * Page i of a list holds entries [i * TILE_KEYS, (i + 1) * TILE_KEYS). Entries that another holder
 * can see never change: a list appends to a shared page only past them, and otherwise copies it.
 * Engine thread only, but for reading addresses. */
#pragma once
#include "exec/state/region.h"
#include "ledger/range.h"

typedef struct page_state page_state;

typedef struct {
    uint8_t *bytes; /* [n_pages][page_bytes] */
    size_t page_bytes;
    size_t n_pages;
    page_state *states;
    /* Released pages are used again before fresh ones, which keeps resident memory low. */
    size_t *released;
    size_t n_released;
    size_t n_touched;
    size_t n_pinned; /* held by at least one checkpoint */
} page_pool;

/* Holds page numbers [begin, end); number i is ids[i - base]. */
typedef struct {
    size_t begin, end;
    size_t base;
    size_t *ids;
    bool pins; /* it belongs to a checkpoint */
} page_list;

/* Lays out a pool whose `page_bytes` and `n_pages` are set. */
void pages_carve(page_pool *pool, region *memory);
size_t pages_used(const page_pool *pool);
size_t pages_free(const page_pool *pool);

/* The numbers of the pages that some entries touch. */
ledger_range pages_of(ledger_range entries);
uint8_t *pages_address(const page_pool *pool, const page_list *list, size_t number);

/* Gives back all but pages [begin, end), where `end` is at most the list's. */
void pages_keep(page_pool *pool, page_list *list, size_t begin, size_t end);
/* Appends fresh pages up to number `end`; the pool must have them. */
void pages_grow(page_pool *pool, page_list *list, size_t end);
/* Makes `list` hold the pages of `entries` that `from` holds, in place of its own from there on,
 * and keeps those entries from changing. */
void pages_share(page_pool *pool, page_list *list, const page_list *from, ledger_range entries);

/* Whether appending after `n_tokens` entries takes a copy of the page that they end in. */
bool pages_must_copy(const page_pool *pool, const page_list *list, size_t n_tokens);
/* Gets the list ready to append there, with that copy if need be. */
void pages_own(page_pool *pool, page_list *list, size_t n_tokens);

/* How many of these pages have exactly `n_pins` checkpoints on them. */
size_t pages_count_pinned(const page_pool *pool, const page_list *list, ledger_range numbers,
                          size_t n_pins);
