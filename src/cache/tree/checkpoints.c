/* checkpoints.c: takes checkpoints into the prefix tree, and evicts others to make room. */
#include "cache/tree/checkpoint_worth.h"
#include "cache/tree/spill.h"

size_t prefix_tree_checkpoint_room(const prefix_tree *tree) {
    const executor *ex = tree->ex;
    if (!ex->needs_checkpoints) {
        return 0;
    }
    const size_t one_bytes = size_max(ex->verbs->memory(ex).one_checkpoint_bytes, 1);
    const size_t budget_bytes = ex->limits.checkpoint_bytes;
    /* One that is early in a window is smaller than the rest. */
    return size_min(tree->max_checkpoints, size_max(budget_bytes / one_bytes, budget_bytes > 0));
}

static void checkpoint_evict(prefix_tree *tree, node *n) {
    if (spill_is_worthwhile(n)) {
        spill_checkpoint(tree, n);
    }
    node_release_checkpoint(tree, n);
}

/* A better checkpoint gives way to an awaited candidate only if the tiers keep it. */
static bool make_room_for(prefix_tree *tree, node *candidate, bool per_byte) {
    node *victim = checkpoint_least_worth(tree, candidate, per_byte);
    if (victim != candidate) {
        checkpoint_evict(tree, victim);
        return true;
    }
    if (!checkpoint_is_awaited(candidate) || !spill_is_worthwhile(candidate)) {
        return false;
    }
    victim = checkpoint_least_worth(tree, NULL, per_byte);
    if (victim == NULL || !spill_checkpoint(tree, victim)) {
        return false;
    }
    node_release_checkpoint(tree, victim);
    return true;
}

bool prefix_tree_evict_checkpoint(prefix_tree *tree) {
    node *victim = checkpoint_least_worth(tree, NULL, true);
    if (victim != NULL) {
        checkpoint_evict(tree, victim);
    }
    return victim != NULL;
}

void prefix_tree_checkpoint(prefix_tree *tree, exec_sequence *sequence, ledger_key key,
                            checkpoint_place place, prefix_turn turn) {
    executor *ex = tree->ex;
    prefix_tree_insert(tree, sequence, key, place.n_entries);
    node *n =
        prefix_tree_checkpoint_room(tree) > 0 ? checkpoint_expect(tree, key, place, turn) : NULL;
    if (n == NULL || n->checkpoint != NULL) {
        return;
    }
    for (;;) {
        error_info ignored;
        const bool has_count = tree->n_checkpoints < tree->max_checkpoints;
        const error_code code =
            has_count ? ex->verbs->snapshot(ex, sequence, &n->checkpoint, &ignored) : ERROR_MEMORY;
        if (code == ERROR_NONE) {
            tree->n_checkpoints++;
            node_set_add(tree, SET_CHECKPOINTS, n);
        }
        if (code != ERROR_MEMORY || !make_room_for(tree, n, has_count)) {
            return;
        }
    }
}
