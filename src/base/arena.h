/* arena.h: memory that is released all at once. One thread at a time.
 * Allocations are zeroed and aligned for any type, and return NULL when memory runs out. */
#pragma once
#include "base/common.h"

typedef struct arena arena;

arena *arena_create(void) MUST_USE;
void arena_destroy(arena *mem);

void *arena_alloc(arena *mem, size_t n_items, size_t item_bytes) MUST_USE;
/* A copy with a NUL byte after it. */
void *arena_copy(arena *mem, const void *bytes, size_t n_bytes) MUST_USE;
char *arena_printf(arena *mem, const char *format, ...) PRINTF_LIKE(2) MUST_USE;

/* Allocations fail once the arena would hold more than `limit_bytes`. */
void arena_set_limit(arena *mem, size_t limit_bytes);
size_t arena_used_bytes(const arena *mem);
/* Whether any allocation has failed, so that a builder can check once, at its end. */
bool arena_failed(const arena *mem);
/* Whether one failed at the limit, and not for want of memory. */
bool arena_reached_limit(const arena *mem);
