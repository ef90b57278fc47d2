/* mem.h: the heap. Everything allocates through it, so that a step can forbid allocation and a
 * test can make it fail. Functions return NULL when memory runs out or a size overflows. */
#pragma once
#include "base/common.h"

void *mem_alloc(size_t n_items, size_t item_bytes) MUST_USE; /* zeroed; never NULL for size 0 */
void *mem_resize(void *items, size_t n_items, size_t item_bytes) MUST_USE; /* as realloc */
char *mem_strdup(const char *text) MUST_USE;
void mem_free(void *items);
/* Zeroes a secret, even if nothing reads it afterwards. */
void mem_wipe(void *bytes, size_t n_bytes);

/* While forbidden, an allocation on this thread fails an assertion. */
void mem_forbid(bool forbidden);

/* For tests: after `n_successes` more allocations on any thread, one fails. Negative disarms. */
void mem_fail_after(long n_successes);
/* For tests: the blocks that have not been freed. */
size_t mem_count_blocks(void);
