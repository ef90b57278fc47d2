/* spill.c: the prefix tree's offers to the tiers: what it evicts, and finished turns.
 *
 * An eviction waits for a disk that has fallen behind, which costs less than computing the state
 * again. A finished turn is still in the tree, so it is offered again later. */
#include "cache/tree/spill.h"

#include "cache/tree/checkpoint_worth.h"

enum {
    /* Tokens that a checkpoint must save to be worth a copy, if it is awaited and if not. */
    MIN_AWAITED_GAP = 32,
    MIN_COPIED_GAP = 256,
    /* An empty buffer takes at least this much. Tries are counted by it, because a disk that is
     * full or failing may never keep what it is offered. */
    PIECE_TOKENS = 64,
    SPARE_TRIES = 32,
};

bool spill_is_worthwhile(const node *n) {
    const size_t gap = n->range.end - node_resumable_count(n->parent);
    return gap >= (checkpoint_is_awaited(n) ? MIN_AWAITED_GAP : MIN_COPIED_GAP);
}

bool spill_checkpoint(prefix_tree *tree, node *n) {
    if (tree->lower == NULL) {
        return false;
    }
    const size_t end = n->range.end;
    const ledger_key key = node_key(tree, n);
    if (!tiers_offer_checkpoint(tree->lower, key, end, n->checkpoint, TIER_LEAVING)) {
        tiers_flush(tree->lower);
        tiers_offer_checkpoint(tree->lower, key, end, n->checkpoint, TIER_LEAVING);
    }
    const bool is_stored = tiers_find(tree->lower, key, end, end) == end;
    n->leads_to_tiers |= is_stored;
    return is_stored;
}

void spill_span(prefix_tree *tree, const node *n) {
    if (tree->lower != NULL && (n->leads_to_tiers || !tree->ex->needs_checkpoints)) {
        const ledger_key key = node_key(tree, n);
        size_t n_tries = 2 + ledger_range_count(n->range) / PIECE_TOKENS;
        while (!tiers_offer_span(tree->lower, key, n->span, n->range, TIER_LEAVING) &&
               n_tries-- > 0) {
            tiers_flush(tree->lower);
        }
    }
}

void prefix_tree_end_turn(prefix_tree *tree, ledger_key key, size_t n_entries) {
    node *last = tree->lower != NULL ? node_open(tree, key, n_entries) : NULL;
    if (last != NULL) {
        node_set_add(tree, SET_UNWRITTEN, last);
    }
}

static bool offer_spans(prefix_tree *tree, ledger_key key, node *last) {
    for (node *n = last; n != &tree->root; n = n->parent) {
        n->was_offered =
            n->was_offered || tiers_offer_span(tree->lower, key, n->span, n->range, TIER_STAYING);
        if (!n->was_offered) {
            return false;
        }
    }
    return true;
}

/* Those that the next turn wants, and older ones at distances that double. */
static bool offer_checkpoints(prefix_tree *tree, ledger_key key, const node *last) {
    size_t n_distant = MIN_COPIED_GAP;
    for (const node *n = last; n != &tree->root; n = n->parent) {
        const size_t distance = last->range.end - n->range.end;
        const bool is_new = !n->was_offered && distance >= n_distant;
        if (n->checkpoint == NULL || !(n == last || is_new || checkpoint_is_awaited(n))) {
            continue;
        }
        n_distant = size_max(n_distant, 2 * distance);
        if (!tiers_offer_checkpoint(tree->lower, key, n->range.end, n->checkpoint, TIER_STAYING)) {
            return false;
        }
    }
    return true;
}

static bool offer_turn(prefix_tree *tree, node *last) {
    const ledger_key key = node_key(tree, last);
    const size_t end = last->range.end;
    if (!offer_checkpoints(tree, key, last) || !offer_spans(tree, key, last)) {
        return false;
    }
    const tiers_usage usage = tiers_measure(tree->lower);
    if (usage.disk_bytes + usage.buffered_bytes == 0 ||
        tiers_find(tree->lower, key, end, 0) == end) {
        return true;
    }
    /* The disk has dropped spans that it was once offered. */
    for (const node *n = last; n != &tree->root; n = n->parent) {
        if (!tiers_offer_span(tree->lower, key, n->span, n->range, TIER_STAYING)) {
            return false;
        }
    }
    return true;
}

write_through prefix_tree_write_through(prefix_tree *tree) {
    if (tree->n_blocked_tries > 0 && tiers_measure(tree->lower).buffered_bytes > 0) {
        return WRITE_THROUGH_BLOCKED;
    }
    node *end = tree->root.sets[SET_UNWRITTEN].next;
    if (end == &tree->root) {
        return WRITE_THROUGH_DONE;
    }
    node *last = end;
    while (tree->ex->needs_checkpoints && last != &tree->root && last->checkpoint == NULL) {
        last = last->parent;
    }
    if (last != &tree->root && !offer_turn(tree, last) &&
        ++tree->n_blocked_tries < SPARE_TRIES + last->range.end / PIECE_TOKENS) {
        return WRITE_THROUGH_BLOCKED;
    }
    tree->n_blocked_tries = 0;
    node_set_remove(SET_UNWRITTEN, end);
    return WRITE_THROUGH_MORE;
}
