/* odds.c: first guesses by the length of a match, and moving counts that replace them. */
#include "draft/suffix/odds.h"

#include <math.h>

/* Rare misses take more trials to measure. */
static const struct {
    size_t min_length;
    float first_guess, memory;
} LENGTHS[N_MATCH_LENGTHS] = {
    {0, 0.05f, 48},   {1, 0.15f, 64},    {2, 0.30f, 48},     {3, 0.42f, 48},  {4, 0.52f, 48},
    {6, 0.65f, 48},   {8, 0.76f, 64},    {12, 0.85f, 64},    {16, 0.91f, 96}, {24, 0.94f, 128},
    {40, 0.96f, 192}, {64, 0.975f, 256}, {128, 0.985f, 384},
};

/* A resumed copy is thought as good as a match that is this much longer. */
enum { RESUMED_BONUS = 6 };
/* However long its match, a replaced token is no surer than one after a match of this length. */
enum { MAX_EDITED_WORTH = 12 };

/* Below this share of the vote, a token is contested. */
static const float CLEAR_SHARE = 0.85f;
/* A prior counts as this part of its class's memory. */
static const float PRIOR_SHARE = 0.125f;

static size_t length_class(size_t length) {
    size_t index = N_MATCH_LENGTHS - 1;
    while (LENGTHS[index].min_length > length) {
        index--;
    }
    return index;
}

static size_t worth(match_kind kind, size_t length) {
    if (kind == MATCH_EDITED) {
        return size_min(length, MAX_EDITED_WORTH);
    }
    return length + (kind == MATCH_RESUMED ? RESUMED_BONUS / (length == 0 ? 2 : 1) : 0);
}

static size_t agreement(suffix_grounds g) {
    return g.vote_share < CLEAR_SHARE ? 0 : g.n_votes == 1 ? 1 : 2;
}

float suffix_weight(match_kind kind, size_t length) {
    const float n = (float)worth(kind, length);
    return n * n * n;
}

float suffix_chance(const suffix_odds *own, const suffix_odds *all, suffix_grounds g) {
    const size_t length = length_class(g.length);
    float chance = LENGTHS[length_class(worth(g.kind, g.length))].first_guess;
    chance = agreement(g) == 2 ? chance + (1 - chance) / 5 : chance * sqrtf(g.vote_share);

    const float n_prior = PRIOR_SHARE * LENGTHS[length].memory;
    const suffix_odds *const layers[] = {all, own};
    for (size_t i = 0; i < COUNT_OF(layers); i++) {
        chance = (layers[i]->classes[g.kind][length][agreement(g)].n_hits + n_prior * chance) /
                 (layers[i]->classes[g.kind][length][agreement(g)].n_trials + n_prior);
    }
    return fminf(chance, 1);
}

void suffix_odds_observe(suffix_odds *odds, suffix_grounds g, bool is_hit) {
    const size_t length = length_class(g.length);
    const float kept = 1 - 1 / LENGTHS[length].memory;
    float *n_hits = &odds->classes[g.kind][length][agreement(g)].n_hits;
    float *n_trials = &odds->classes[g.kind][length][agreement(g)].n_trials;
    *n_hits = *n_hits * kept + (float)is_hit;
    *n_trials = *n_trials * kept + 1;
}
