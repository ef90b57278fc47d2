/* acceptance.h: how often one drafter is right, by what it claims and in general.
 *
 * A guess is judged by the token that the ledger gets next, whether or not a step verified it. So
 * learning that a drafter is useless costs no row. A plain value, which starts as {0}. */
#pragma once
#include "draft/drafter.h"

enum { N_CONFIDENCE_BINS = 12 };

typedef struct {
    float n_hits, n_expected;
} hit_tally;

typedef enum { SPAN_RECENT, SPAN_USUAL, N_SPANS } hit_span;

typedef struct {
    hit_tally bins[N_CONFIDENCE_BINS]; /* by claimed confidence */
    hit_tally trust;                   /* against all that it claimed */
    hit_tally form;                    /* of late, against what the bins expected of first tokens */
    hit_tally firsts[N_SPANS], laters[N_SPANS];
} acceptance;

/* The chance of the token at `index` in a draft, for which the drafter claims `confidence`. */
float acceptance_chance(const acceptance *c, size_t index, float confidence);
/* The chances of a draft of `n_tokens` that has not been made yet. Its tokens are not set. */
void acceptance_forecast(const acceptance *c, hit_span span, size_t n_tokens, draft *out);
/* The chance of the tokens that the drafter is surest of. */
float acceptance_best_chance(const acceptance *c);

/* Of a draft as it was claimed, the first `n_hits` were right, and the next one, if `has_miss`,
 * was wrong. */
void acceptance_observe(acceptance *c, const draft *claimed, size_t n_hits, bool has_miss);
/* A step went by without a guess, so what is known counts for less. */
void acceptance_age(acceptance *c);
