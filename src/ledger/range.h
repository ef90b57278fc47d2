/* range.h: what a ledger holds, and how its parts are named. */
#pragma once
#include "base/common.h"

/* A token id, or a row of an image (runs.h). */
typedef uint32_t ledger_entry;

/* Whose a ledger is. Nothing that was computed or learned in one scope serves another. */
typedef uint64_t ledger_scope;

/* What the caches find state by: a ledger's entries, from 0, and its scope. */
typedef struct {
    const ledger_entry *entries;
    ledger_scope scope;
} ledger_key;

/* Entries [begin, end) of a ledger. */
typedef struct {
    size_t begin, end;
} ledger_range;

static inline size_t ledger_range_count(ledger_range range) {
    return range.end - range.begin;
}
