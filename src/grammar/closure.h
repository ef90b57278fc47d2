/* closure.h: from items that have just read something to all those that can read next. */
#pragma once
#include "grammar/grammar.h"
#include "grammar/item_sets.h"

enum { CLOSURE_MAX_ITEMS = 1 << 18 };

typedef struct closure closure;

/* Borrows both. Nothing allocates after this. */
MUST_USE error_code closure_create(const grammar *g, item_sets *sets, closure **out,
                                   error_info *err);
void closure_destroy(closure *c);

void closure_add(closure *c, item it);
/* Finds the set of the items that read or accept, and that those added lead to. Adds the steps that
 * it took to `*n_steps`. False if that passed `max_steps` first: the next call then goes on.
 * If there are too many items, the sets become full. */
bool closure_finish(closure *c, uint64_t *n_steps, uint64_t max_steps, uint32_t *set);
void closure_abandon(closure *c);
