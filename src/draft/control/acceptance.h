/* acceptance.h: how often one drafter's tokens are accepted, overall and by the confidence that it
 * claims for them.
 *
 * A drafted token is compared with the one that the ledger gets next, whether or not a step
 * verified it. So learning that a drafter is useless costs no row. A plain value, which starts as
 * {0}. */
#pragma once
#include "draft/drafter.h"

enum { N_CONFIDENCE_BINS = 12 };

/* Moving sums. */
typedef struct {
    float n_hits, n_trials;
} hit_count;

typedef struct {
    hit_count overall;
    hit_count bins[N_CONFIDENCE_BINS]; /* by claimed confidence */
    hit_count claims;                  /* in which a trial counts as much as its confidence */
} acceptance;

/* Each is a token's chance if those before it are accepted: that of any token, of one for which the
 * drafter claims `confidence`, and of those in its best bin. */
float acceptance_rate(const acceptance *a);
float acceptance_chance(const acceptance *a, float confidence);
float acceptance_best_chance(const acceptance *a);

/* Of a draft as it was claimed, the first `n_hits` were right, and the next one, if `has_miss`,
 * was wrong. */
void acceptance_observe(acceptance *a, const draft *claimed, size_t n_hits, bool has_miss);
/* A step went by without a draft, so what is known counts for less. */
void acceptance_decay(acceptance *a);
