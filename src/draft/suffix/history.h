/* history.h: the last replies of one scope, one after another, with an index.
 * When it is full, the older half goes. Only `init` allocates. */
#pragma once
#include "draft/suffix/index.h"

/* Follows each reply, and is no token. */
#define HISTORY_GAP UINT32_MAX

typedef struct {
    ledger_entry *text; /* [capacity] */
    size_t n_entries, capacity;
    size_t n_dropped; /* before the first that it still has */
    suffix_index index;
} suffix_history;

/* A capacity of 0 keeps nothing. After a failure too, it must be freed. */
MUST_USE error_code suffix_history_init(suffix_history *h, size_t capacity, error_info *err);
void suffix_history_free(suffix_history *h);
/* Places that were handed out stay good, and hold gaps. */
void suffix_history_clear(suffix_history *h);
/* Of a reply longer than half the capacity, it keeps the end. */
void suffix_history_add(suffix_history *h, const ledger_entry *reply, size_t n_entries);
