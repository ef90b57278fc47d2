/* pages.c: who holds each page, and who may write to it. */
#include "exec/state/pages.h"

#include "exec/numerics/kernels.h"

struct page_state {
    size_t n_holders;
    size_t n_pins;
    size_t n_frozen;         /* entries that others have been shown */
    const page_list *writer; /* the one list that may append, or NULL */
};

void pages_carve(page_pool *pool, region *memory) {
    pool->states = region_take(memory, pool->n_pages, sizeof *pool->states);
    pool->released = region_take(memory, pool->n_pages, sizeof *pool->released);
    pool->bytes = region_take(memory, pool->n_pages, pool->page_bytes);
}

size_t pages_used(const page_pool *pool) {
    return pool->n_touched - pool->n_released;
}

size_t pages_free(const page_pool *pool) {
    return pool->n_pages - pages_used(pool);
}

ledger_range pages_of(ledger_range entries) {
    return (ledger_range){entries.begin / TILE_KEYS, size_div_up(entries.end, TILE_KEYS)};
}

static size_t *id_of(const page_list *list, size_t number) {
    return &list->ids[number - list->base];
}

uint8_t *pages_address(const page_pool *pool, const page_list *list, size_t number) {
    ASSERT(number >= list->begin && number < list->end);
    return pool->bytes + *id_of(list, number) * pool->page_bytes;
}

static size_t hold(page_pool *pool, size_t id, const page_list *list) {
    page_state *state = &pool->states[id];
    state->n_holders++;
    pool->n_pinned += list->pins && state->n_pins++ == 0;
    return id;
}

static size_t take(page_pool *pool, const page_list *list) {
    const size_t id = pool->n_released > 0 ? pool->released[--pool->n_released] : pool->n_touched++;
    ASSERT(id < pool->n_pages);
    pool->states[id] = (page_state){.writer = list};
    return hold(pool, id, list);
}

static void drop(page_pool *pool, size_t id, const page_list *list) {
    page_state *state = &pool->states[id];
    ASSERT(state->n_holders > 0);
    if (state->writer == list) {
        state->writer = NULL;
    }
    pool->n_pinned -= list->pins && --state->n_pins == 0;
    if (--state->n_holders == 0) {
        pool->released[pool->n_released++] = id;
    }
}

void pages_keep(page_pool *pool, page_list *list, size_t begin, size_t end) {
    for (; list->end > size_max(end, list->begin); list->end--) {
        drop(pool, *id_of(list, list->end - 1), list);
    }
    for (; list->begin < size_min(begin, list->end); list->begin++) {
        drop(pool, *id_of(list, list->begin), list);
    }
    if (list->begin == list->end) {
        list->begin = list->end = end;
    }
}

void pages_grow(page_pool *pool, page_list *list, size_t end) {
    for (; list->end < end; list->end++) {
        *id_of(list, list->end) = take(pool, list);
    }
}

void pages_share(page_pool *pool, page_list *list, const page_list *from, ledger_range entries) {
    const ledger_range numbers = pages_of(entries);
    if (numbers.begin == numbers.end) {
        return;
    }
    ASSERT(from->begin <= numbers.begin && numbers.end <= from->end);
    pages_keep(pool, list, 0, numbers.begin);
    ASSERT(list->end == numbers.begin);
    for (; list->end < numbers.end; list->end++) {
        const size_t id = hold(pool, *id_of(from, list->end), list);
        const size_t n_seen = size_min(entries.end - list->end * TILE_KEYS, TILE_KEYS);
        pool->states[id].n_frozen = size_max(pool->states[id].n_frozen, n_seen);
        *id_of(list, list->end) = id;
    }
}

bool pages_must_copy(const page_pool *pool, const page_list *list, size_t n_tokens) {
    const size_t n_filled = n_tokens % TILE_KEYS;
    if (n_filled == 0) {
        return false;
    }
    const page_state *state = &pool->states[*id_of(list, n_tokens / TILE_KEYS)];
    return state->writer != list && state->n_holders > 1 &&
           (state->writer != NULL || state->n_frozen > n_filled);
}

void pages_own(page_pool *pool, page_list *list, size_t n_tokens) {
    if (n_tokens % TILE_KEYS == 0) {
        return;
    }
    size_t *id = id_of(list, n_tokens / TILE_KEYS);
    if (pages_must_copy(pool, list, n_tokens)) {
        const size_t copy = take(pool, list);
        memcpy(pool->bytes + copy * pool->page_bytes, pool->bytes + *id * pool->page_bytes,
               pool->page_bytes);
        drop(pool, *id, list);
        *id = copy;
    }
    pool->states[*id].writer = list;
    pool->states[*id].n_frozen = size_min(pool->states[*id].n_frozen, n_tokens % TILE_KEYS);
}

size_t pages_count_pinned(const page_pool *pool, const page_list *list, ledger_range numbers,
                          size_t n_pins) {
    size_t n_pages = 0;
    for (size_t number = numbers.begin; number < numbers.end; number++) {
        n_pages += pool->states[*id_of(list, number)].n_pins == n_pins;
    }
    return n_pages;
}
