/* unicode.c: utf8proc answers for one character at a time, so its answers are collected into sorted
 * tables on first use. Threads that do so at once store the same entries. */
#include "grammar/schema/unicode.h"

#include <stdatomic.h>
#include <stdlib.h>
#include <utf8proc.h>

enum { MAX_ENTRIES = 8192, END_OF_CASED = 0x20000, DOTTED_I = 0x130, DOTLESS_I = 0x131 };

typedef struct {
    _Atomic uint64_t entries[MAX_ENTRIES]; /* a character in the upper half */
    atomic_size_t count;
} table;

/* In the order of utf8proc's numbers. */
static const char CATEGORIES[][3] = {"Cn", "Lu", "Ll", "Lt", "Lm", "Lo", "Mn", "Mc", "Me", "Nd",
                                     "Nl", "No", "Pc", "Pd", "Ps", "Pe", "Pi", "Pf", "Po", "Sm",
                                     "Sc", "Sk", "So", "Zs", "Zl", "Zp", "Cc", "Cf", "Cs", "Co"};

static const char *const LONG_NAMES[][2] = {{"Letter", "L"},
                                            {"Uppercase_Letter", "Lu"},
                                            {"Lowercase_Letter", "Ll"},
                                            {"Mark", "M"},
                                            {"Number", "N"},
                                            {"Decimal_Number", "Nd"},
                                            {"Punctuation", "P"},
                                            {"Symbol", "S"},
                                            {"Separator", "Z"},
                                            {"Other", "C"},
                                            {"Control", "Cc"},
                                            {"Currency_Symbol", "Sc"}};

static uint32_t point_at(const table *t, size_t index) {
    return index < t->count ? (uint32_t)(t->entries[index] >> 32) : CHAR_MAX_POINT + 1;
}

/* The first character of each run, and its category. */
static const table *category_runs(void) {
    static table runs;
    if (runs.count == 0) {
        size_t count = 0;
        for (int32_t point = 0, before = -1; point <= CHAR_MAX_POINT; point++) {
            const int32_t category = (int32_t)utf8proc_category(point);
            if (category != before) {
                ASSERT(count < MAX_ENTRIES && (size_t)category < COUNT_OF(CATEGORIES));
                runs.entries[count++] = (uint64_t)point << 32 | (uint32_t)category;
            }
            before = category;
        }
        runs.count = count;
    }
    return &runs;
}

bool unicode_add_category(char_set *set, str name, bool is_negated) {
    for (size_t i = 0; i < COUNT_OF(LONG_NAMES); i++) {
        name = str_is(name, LONG_NAMES[i][0]) ? str_from(LONG_NAMES[i][1]) : name;
    }
    uint32_t wanted = 0;
    for (size_t i = 0; i < COUNT_OF(CATEGORIES) && name.len > 0; i++) {
        wanted |= (uint32_t)str_starts_with(str_from(CATEGORIES[i]), name) << i;
    }
    const table *runs = category_runs();
    for (size_t i = 0; i < runs->count && wanted != 0; i++) {
        if ((wanted >> (uint32_t)runs->entries[i] & 1) != is_negated) {
            char_set_add(set, point_at(runs, i), point_at(runs, i + 1) - 1);
        }
    }
    return wanted != 0;
}

static int compare_entries(const void *a, const void *b) {
    const uint64_t *x = a, *y = b;
    return (*x > *y) - (*x < *y);
}

/* Each character, with each other that folds to the same. The Turkish letters stand alone. */
static void fill_case_pairs(table *t) {
    uint64_t pairs[MAX_ENTRIES];
    size_t count = 0;
    for (int32_t point = 0; point < END_OF_CASED; point++) {
        const int32_t folded = utf8proc_tolower(utf8proc_toupper(point));
        if (folded == point || point == DOTTED_I || point == DOTLESS_I) {
            continue;
        }
        for (size_t i = 0, n_before = count; i <= n_before; i += 2) {
            if (i == n_before || (uint32_t)pairs[i] == (uint32_t)folded) {
                const uint64_t other = i == n_before ? (uint64_t)folded : pairs[i] >> 32;
                ASSERT(count + 2 <= MAX_ENTRIES);
                pairs[count++] = (uint64_t)point << 32 | other;
                pairs[count++] = other << 32 | (uint64_t)point;
            }
        }
    }
    qsort(pairs, count, sizeof *pairs, compare_entries);
    for (size_t i = 0; i < count; i++) {
        t->entries[i] = pairs[i];
    }
    t->count = count;
}

void unicode_add_other_cases(char_set *set, uint32_t low, uint32_t high) {
    static table pairs;
    if (pairs.count == 0) {
        fill_case_pairs(&pairs);
    }
    size_t i = 0;
    for (size_t stride = MAX_ENTRIES; stride > 0; stride /= 2) {
        i += point_at(&pairs, i + stride - 1) < low && i + stride <= pairs.count ? stride : 0;
    }
    for (; i < pairs.count && point_at(&pairs, i) <= high; i++) {
        const uint32_t other = (uint32_t)pairs.entries[i];
        if (other < low || other > high) {
            char_set_add(set, other, other);
        }
    }
}
