/* mem.c: the heap, with its allocation guard and fault injection. */
#include "base/mem.h"

#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

static _Thread_local bool is_forbidden;
static atomic_long n_until_failure = -1;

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

void *mem_alloc(size_t n_items, size_t item_bytes) {
    size_t n_bytes = 0;
    return may_allocate(n_items, item_bytes, &n_bytes) ? calloc(1, n_bytes) : NULL;
}

void *mem_resize(void *items, size_t n_items, size_t item_bytes) {
    size_t n_bytes = 0;
    return may_allocate(n_items, item_bytes, &n_bytes) ? realloc(items, n_bytes) : NULL;
}

char *mem_strdup(const char *text) {
    const size_t n_bytes = strlen(text) + 1;
    char *copy = mem_alloc(n_bytes, 1);
    return copy != NULL ? memcpy(copy, text, n_bytes) : NULL;
}

void mem_free(void *items) {
    free(items);
}

void mem_forbid(bool forbidden) {
    is_forbidden = forbidden;
}

void mem_fail_after(long n_successes) {
    atomic_store(&n_until_failure, n_successes);
}
