/* outline.h: the shape of a prefix tree, copied out for others to look at. */
#pragma once
#include "cache/tree/prefix_tree.h"

typedef struct {
    ledger_range range;
    bool has_checkpoint; /* at the range's end */
    uint64_t idle_turns; /* requests that have begun since its last use */
    size_t parent;       /* once it is ordered: an earlier index, or SIZE_MAX at the root */

    uintptr_t own_id, parent_id;
    ledger_entry first_entry;
} prefix_branch;

typedef struct {
    prefix_branch *branches; /* the most recently used that fit, each with all those before it */
    size_t capacity, n_branches;
    size_t n_all_branches, n_tokens, n_checkpoints;
} prefix_outline;

/* Of one scope, on the tree's thread. The caller sets the capacity and `branches`. */
void prefix_outline_take(const prefix_tree *tree, ledger_scope scope, prefix_outline *outline);
/* On any thread. The order does not depend on use, so a picture of it keeps still. */
void prefix_outline_order(prefix_outline *outline);
