/* miss.h: why no more of a prompt came from the cache, for its usage and the log. */
#pragma once
#include "engine/scheduler.h"

typedef struct {
    size_t limit;          /* the most that the request may reuse */
    tiers_parting parting; /* of the whole prompt from the tree or the tiers, before any load */
    prefix_sequel sequel;
    size_t n_promised; /* by the tree or the tiers */
    size_t n_reused;
    ls_tier tier;
} cache_hit;

/* A hit that has reused nothing yet. */
cache_hit miss_survey(const scheduler *s, const ls_request *r);
void miss_explain(const scheduler *s, ls_request *r, const cache_hit *hit);
