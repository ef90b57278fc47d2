/* candidates.h: tokens ranked by logit, with ties to the lower id. Nothing here allocates. */
#pragma once
#include "base/common.h"

typedef struct {
    uint32_t token;
    float logit;
    float weight; /* in proportion to its probability, where that is needed */
} candidate;

/* Moves the best to the front, in no order, and returns how many: as few as weigh `min_weight`
 * together, but at most `max_count` and at least one. Linear time on average. */
size_t candidates_keep(candidate *items, size_t n_items, size_t max_count, double min_weight);
double candidates_weight(const candidate *items, size_t n_items);
void candidates_sort(candidate *items, size_t n_items); /* best first */
