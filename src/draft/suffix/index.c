/* index.c: the buckets double as the text grows, and everything is then filed again. */
#include "draft/suffix/index.h"

#include <string.h>

#include "base/mem.h"
#include "base/random.h"

enum { FIRST_BUCKETS = 256, N_TRIES = MAX_SUFFIX_PLACES / N_SUFFIX_ORDERS };

static const size_t ORDERS[N_SUFFIX_ORDERS] = {12, 4, 2, 1};

static size_t buckets_for(size_t n_places) {
    size_t n_buckets = FIRST_BUCKETS;
    while (n_buckets < n_places) {
        n_buckets *= 2;
    }
    return n_buckets;
}

error_code suffix_index_init(suffix_index *x, size_t capacity, error_info *err) {
    ASSERT(capacity < UINT32_MAX);
    *x = (suffix_index){.newest = mem_resize(NULL, buckets_for(capacity), sizeof *x->newest),
                        .earlier = mem_resize(NULL, capacity + 1, sizeof *x->earlier)};
    return x->newest != NULL && x->earlier != NULL ? ERROR_NONE : error_memory(err);
}

void suffix_index_free(suffix_index *x) {
    mem_free(x->newest);
    mem_free(x->earlier);
}

void suffix_index_clear(suffix_index *x) {
    x->n_buckets = x->n_filed = 0;
}

static void find_buckets(const suffix_index *x, const ledger_entry *text, size_t place,
                         size_t buckets[N_SUFFIX_ORDERS]) {
    uint64_t hash = 0;
    size_t n_hashed = 0;
    for (size_t k = N_SUFFIX_ORDERS; k-- > 0;) {
        for (; n_hashed < size_min(ORDERS[k], place); n_hashed++) {
            hash = hash * 0x9e3779b97f4a7c15u + text[place - 1 - n_hashed] + 1;
        }
        buckets[k] = random_mix(hash) & (x->n_buckets - 1);
    }
}

void suffix_index_extend(suffix_index *x, const ledger_entry *text, size_t n_places) {
    if (n_places > x->n_buckets) {
        x->n_buckets = buckets_for(n_places);
        x->n_filed = 0;
        memset(x->newest, 0, x->n_buckets * sizeof *x->newest);
    }
    while (x->n_filed < n_places) {
        const size_t place = ++x->n_filed;
        size_t buckets[N_SUFFIX_ORDERS];
        find_buckets(x, text, place, buckets);
        for (size_t k = 0; k < N_SUFFIX_ORDERS; k++) {
            x->earlier[place][k] = x->newest[buckets[k]][k];
            x->newest[buckets[k]][k] = (uint32_t)place;
        }
    }
}

size_t suffix_index_find(const suffix_index *x, const ledger_entry *sought, size_t n_entries,
                         size_t *places) {
    if (x->n_filed == 0) {
        return 0;
    }
    size_t buckets[N_SUFFIX_ORDERS];
    find_buckets(x, sought, n_entries, buckets);
    size_t n_places = 0;
    for (size_t k = 0; k < N_SUFFIX_ORDERS; k++) {
        size_t place = x->newest[buckets[k]][k];
        for (size_t n_tried = 0; place > 0 && n_tried < N_TRIES; n_tried++) {
            places[n_places++] = place;
            place = x->earlier[place][k];
        }
    }
    return n_places;
}
