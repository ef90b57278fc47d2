/* checkpoint_price.h: spaces checkpoints by their bytes where taking one copies it, and by the
 * steps that they cut where rows are cheap. For any other executor these change nothing. */
#pragma once
#include "cache/tree/checkpoint_places.h"
#include "exec/executor.h"

/* Drops the turn starts and intervals that save least for their bytes, until the rest are within
 * the prompt's budget. The places that the next turn needs always stay. */
void checkpoint_price_thin(const executor *ex, const place_query *query, checkpoint_places *places);
/* The tokens between two checkpoints of a reply: at least `n_least`. */
size_t checkpoint_price_interval(const executor *ex, size_t n_least);
