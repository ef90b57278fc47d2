/* listing.h: the strings of a pattern that matches only a few. */
#pragma once
#include "base/value.h"
#include "grammar/schema/pattern.h"

/* `plain` has only nodes that read. Undefined if there are more than some hundreds, of which two
 * may be equal. `n_steps` grows by the work. */
value pattern_list(arena *mem, const pattern *plain, size_t *n_steps);
