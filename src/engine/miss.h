/* miss.h: why no more of a prompt came from the cache, for its usage and the log. */
#pragma once
#include "cache/prefix_tree.h"
#include "engine/request.h"

typedef struct {
    size_t limit;       /* the most that the request may reuse */
    prefix_match match; /* of the whole prompt, before anything was loaded */
    size_t n_promised;  /* by the tree or the tiers */
    size_t n_reused;
    ls_tier tier;
} cache_hit;

void miss_explain(const prefix_tree *tree, ls_request *r, const cache_hit *hit);
