/* char_set.h: a set of code points, as ranges. */
#pragma once
#include "base/str.h"

enum { CHAR_MAX_POINT = 0x10FFFF };

typedef struct {
    uint32_t low, high; /* both are in it */
} char_range;

/* Starts as {0}. Like its buffer, it ignores writes once `storage.failed` is set. */
typedef struct {
    strbuf storage;
} char_set;

void char_set_add(char_set *set, uint32_t low, uint32_t high);
/* Sorts and joins the ranges, takes the complement if asked, and drops what UTF-8 cannot hold. */
void char_set_settle(char_set *set, bool is_negated);

static inline const char_range *char_set_ranges(const char_set *set) {
    return (const void *)set->storage.ptr;
}

static inline size_t char_set_count(const char_set *set) {
    return set->storage.len / sizeof(char_range);
}

/* Reads `n_digits` hexadecimal digits at `*offset` and moves past them, if they are there. */
bool char_read_hex(str text, size_t *offset, size_t n_digits, uint32_t *point);
