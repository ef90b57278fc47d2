/* mem.c: the heap, with its allocation guard and fault injection. */
#include "base/mem.h"

#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

static _Thread_local bool is_forbidden;
static atomic_long n_until_failure = -1;
static atomic_size_t n_blocks;

static bool may_allocate(size_t n_items, size_t item_bytes, size_t *n_bytes) {
    ASSERT(!is_forbidden);
    if (atomic_load_explicit(&n_until_failure, memory_order_relaxed) >= 0 &&
        atomic_fetch_sub(&n_until_failure, 1) == 0) {
        return false;
    }
    if (__builtin_mul_overflow(n_items, item_bytes, n_bytes) || *n_bytes > PTRDIFF_MAX) {
        return false;
    }
    *n_bytes = size_max(*n_bytes, 1);
    return true;
}

static void *counted(void *block, bool is_new) {
    if (block != NULL && is_new) {
        atomic_fetch_add_explicit(&n_blocks, 1, memory_order_relaxed);
    }
    return block;
}

void *mem_alloc(size_t n_items, size_t item_bytes) {
    size_t n_bytes = 0;
    return may_allocate(n_items, item_bytes, &n_bytes) ? counted(calloc(1, n_bytes), true) : NULL;
}

void *mem_resize(void *items, size_t n_items, size_t item_bytes) {
    size_t n_bytes = 0;
    const bool is_new = items == NULL;
    return may_allocate(n_items, item_bytes, &n_bytes) ? counted(realloc(items, n_bytes), is_new)
                                                       : NULL;
}

char *mem_strdup(const char *text) {
    const size_t n_bytes = strlen(text) + 1;
    char *copy = mem_alloc(n_bytes, 1);
    return copy != NULL ? memcpy(copy, text, n_bytes) : NULL;
}

void mem_free(void *items) {
    if (items != NULL) {
        atomic_fetch_sub_explicit(&n_blocks, 1, memory_order_relaxed);
    }
    free(items);
}

void mem_wipe(void *bytes, size_t n_bytes) {
    for (size_t i = 0; i < n_bytes; i++) {
        ((volatile char *)bytes)[i] = 0;
    }
}

void mem_forbid(bool forbidden) {
    is_forbidden = forbidden;
}

void mem_fail_after(long n_successes) {
    atomic_store(&n_until_failure, n_successes);
}

size_t mem_count_blocks(void) {
    return atomic_load(&n_blocks);
}
