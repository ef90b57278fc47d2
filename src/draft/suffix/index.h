/* index.h: hash chains over a text that grows at its end, as in an LZ77 compressor.
 *
 * A place is a count of entries. For a few lengths n, each place is filed under the n entries
 * before it, newest first. Memory is set aside for the whole capacity, 48 bytes an entry at most,
 * but is touched only as the text grows. Only `init` allocates. */
#pragma once
#include "base/error.h"
#include "ledger/range.h"

enum { N_SUFFIX_ORDERS = 4, MAX_SUFFIX_PLACES = 20 };

typedef struct {
    uint32_t (*newest)[N_SUFFIX_ORDERS];  /* [n_buckets]: a place, or 0 */
    uint32_t (*earlier)[N_SUFFIX_ORDERS]; /* [place]: the one before it in its bucket, or 0 */
    size_t n_buckets;                     /* a power of two */
    size_t n_filed;                       /* places [1, n_filed] */
} suffix_index;

/* After a failure too, it must be freed. */
MUST_USE error_code suffix_index_init(suffix_index *x, size_t capacity, error_info *err);
void suffix_index_free(suffix_index *x);
void suffix_index_clear(suffix_index *x);
/* Files the places of `text` up to `n_places`, in constant amortised time for each. */
void suffix_index_extend(suffix_index *x, const ledger_entry *text, size_t n_places);
/* Writes up to MAX_SUFFIX_PLACES where the text may end as the `n_entries` of `sought` do, and
 * returns how many. Longer matches tend to come first; some repeat, and some do not match. */
size_t suffix_index_find(const suffix_index *x, const ledger_entry *sought, size_t n_entries,
                         size_t *places);
