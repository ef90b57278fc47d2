/* odds.h: how often a copied token is right, by the kind of match that it comes from.
 * A plain value, which starts as {0}. */
#pragma once
#include "base/common.h"

typedef enum {
    MATCH_OWN,     /* in the sequence's ledger */
    MATCH_SHARED,  /* in another request's reply */
    MATCH_RESUMED, /* near where a long copy broke off */
    MATCH_EDITED,  /* any of those, with a token replaced as it has been before */
    N_MATCH_KINDS,
} match_kind;

enum { N_MATCH_LENGTHS = 13, N_AGREEMENTS = 3 };

/* Why one token was guessed. */
typedef struct {
    match_kind kind;
    size_t length; /* of the best match that says so */
    size_t n_votes;
    float vote_share; /* of all matches, by weight */
} suffix_grounds;

typedef struct {
    struct {
        float n_hits, n_trials;
    } classes[N_MATCH_KINDS][N_MATCH_LENGTHS][N_AGREEMENTS];
} suffix_odds;

/* A match's say in the vote. */
float suffix_weight(match_kind kind, size_t length);
/* By what one sequence has seen, on top of what all have. */
float suffix_chance(const suffix_odds *own, const suffix_odds *all, suffix_grounds grounds);
void suffix_odds_observe(suffix_odds *odds, suffix_grounds grounds, bool is_hit);
