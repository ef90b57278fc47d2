/* range.h: what a ledger holds, and how its parts are named. */
#pragma once
#include "base/common.h"

/* A token id. */
typedef uint32_t ledger_entry;

/* Entries [begin, end) of a ledger. */
typedef struct {
    size_t begin, end;
} ledger_range;

static inline size_t ledger_range_count(ledger_range range) {
    return range.end - range.begin;
}

/* The position at which the model sees entry `index`. Nothing else maps one to the other. */
static inline size_t ledger_position(size_t index) {
    return index;
}
