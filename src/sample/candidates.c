/* candidates.c: selection and sorting on one partition step. Its pivots are pseudo-random but
 * depend only on the input, so sums are always taken in the same order. */
#include "sample/candidates.h"

#include "base/random.h"

static void swap(candidate *a, candidate *b) {
    const candidate kept = *a;
    *a = *b;
    *b = kept;
}

/* Returns where the pivot lands in [begin, end), with all that are better before it. */
static size_t partition(candidate *items, size_t begin, size_t end) {
    swap(&items[begin + random_mix((uint64_t)begin << 32 | end) % (end - begin)], &items[end - 1]);
    const candidate pivot = items[end - 1];
    size_t place = begin;
    for (size_t i = begin; i < end - 1; i++) {
        /* No branch, since it would be mispredicted half the time. */
        const bool is_better = (items[i].logit > pivot.logit) |
                               ((items[i].logit == pivot.logit) & (items[i].token < pivot.token));
        swap(&items[i], &items[place]);
        place += is_better;
    }
    swap(&items[place], &items[end - 1]);
    return place;
}

double candidates_weight(const candidate *items, size_t n_items) {
    double sum = 0;
    for (size_t i = 0; i < n_items; i++) {
        sum += items[i].weight;
    }
    return sum;
}

size_t candidates_keep(candidate *items, size_t n_items, size_t max_count, double min_weight) {
    size_t n_kept = 0;
    double kept_weight = 0;
    for (size_t end = n_items; n_kept < end;) {
        const size_t rank = partition(items, n_kept, end);
        const double ahead = kept_weight + candidates_weight(items + n_kept, rank - n_kept);
        if (rank == 0 || (rank < max_count && ahead < min_weight)) {
            kept_weight = ahead + items[rank].weight;
            n_kept = rank + 1;
        } else {
            end = rank;
        }
    }
    return n_kept;
}

void candidates_sort(candidate *items, size_t n_items) {
    /* Recursing into the smaller side bounds the depth by log2(n_items). */
    while (n_items > 1) {
        const size_t n_better = partition(items, 0, n_items);
        const size_t n_worse = n_items - n_better - 1;
        if (n_better < n_worse) {
            candidates_sort(items, n_better);
            items += n_better + 1;
            n_items = n_worse;
        } else {
            candidates_sort(items + n_better + 1, n_worse);
            n_items = n_better;
        }
    }
}
