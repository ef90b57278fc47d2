/* char_set.c: ranges are collected in any order, and then sorted once. */
#include "grammar/char_set.h"

#include <stdlib.h>

enum { FIRST_SURROGATE = 0xD800, LAST_SURROGATE = 0xDFFF };

void char_set_add(char_set *set, uint32_t low, uint32_t high) {
    const char_range range = {low, high < CHAR_MAX_POINT ? high : CHAR_MAX_POINT};
    if (range.low <= range.high) {
        strbuf_add(&set->storage, (str){(const char *)&range, sizeof range});
    }
}

static int compare_ranges(const void *a, const void *b) {
    const char_range *x = a, *y = b;
    return (x->low > y->low) - (x->low < y->low);
}

static void complement(char_set *set) {
    char_set gaps = {0};
    uint32_t next = 0;
    if (char_set_count(set) > 1) {
        qsort(set->storage.ptr, char_set_count(set), sizeof(char_range), compare_ranges);
    }
    for (size_t i = 0; i < char_set_count(set); i++) {
        const char_range range = char_set_ranges(set)[i];
        if (range.low > next) {
            char_set_add(&gaps, next, range.low - 1);
        }
        next = range.high >= next ? range.high + 1 : next;
    }
    char_set_add(&gaps, next, CHAR_MAX_POINT);
    gaps.storage.failed |= set->storage.failed;
    strbuf_free(&set->storage);
    *set = gaps;
}

void char_set_settle(char_set *set, bool is_negated) {
    if (!is_negated) {
        complement(set);
    }
    char_set_add(set, FIRST_SURROGATE, LAST_SURROGATE);
    complement(set);
}

bool char_read_hex(str text, size_t *offset, size_t n_digits, uint32_t *point) {
    uint32_t sum = 0;
    for (size_t i = *offset; i < *offset + n_digits; i++) {
        const int c = i < text.len ? text.ptr[i] : 0;
        const int letter = c | 0x20;
        if (c >= '0' && c <= '9') {
            sum = sum << 4 | (uint32_t)(c - '0');
        } else if (letter >= 'a' && letter <= 'f') {
            sum = sum << 4 | (uint32_t)(letter - 'a' + 10);
        } else {
            return false;
        }
    }
    *offset += n_digits;
    *point = sum;
    return true;
}
