/* spill.c: the prefix tree's offers to the tiers: what it evicts, and finished turns.
 *
 * An eviction waits for a disk that has fallen behind, which costs less than computing the state
 * again. A finished turn is still in the tree, so it is offered again later.
 *
 * A turn passes through SET_UNWRITTEN twice. First its new state is offered, which also has the
 * disk look for the older files. Once the disk is idle, whatever it lacks is offered again. */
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

/* The last node at which the turn can resume, or the root. */
static node *resumable_end(const prefix_tree *tree, node *n) {
    while (tree->ex->needs_checkpoints && n != &tree->root && n->checkpoint == NULL) {
        n = n->parent;
    }
    return n;
}

void prefix_tree_end_turn(prefix_tree *tree, ledger_key key, size_t n_entries) {
    n_entries = ledger_cut_before(key.entries, n_entries);
    node *last = tree->lower != NULL ? node_open(tree, key, n_entries) : NULL;
    if (last != NULL) {
        resumable_end(tree, last)->was_offered = false;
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

static bool offer_news(prefix_tree *tree, node *last) {
    const ledger_key key = node_key(tree, last);
    return offer_checkpoints(tree, key, last) && offer_spans(tree, key, last);
}

/* From the start, which is what a cap that is too small keeps. */
static bool offer_missing(prefix_tree *tree, const node *last) {
    const ledger_key key = node_key(tree, last);
    const tiers_on_disk held = tiers_find_on_disk(tree->lower, key, last->range.end);
    if (held.n_spanned == last->range.end && (held.has_checkpoint || last->checkpoint == NULL)) {
        return true;
    }
    for (node *n = &tree->root; n != last;) {
        n = node_find_child(tree, n, key);
        if (n->range.end > held.n_spanned &&
            !tiers_offer_span(tree->lower, key, n->span, n->range, TIER_STAYING)) {
            return false;
        }
        n->was_offered = true;
    }
    return offer_checkpoints(tree, key, last);
}

/* The first that need not wait for the disk, or the root. */
static node *next_turn(prefix_tree *tree) {
    node *end = tree->root.sets[SET_UNWRITTEN].next;
    if (tiers_disk_is_busy(tree->lower)) {
        while (end != &tree->root && resumable_end(tree, end)->was_offered) {
            end = end->sets[SET_UNWRITTEN].next;
        }
    }
    return end;
}

write_through prefix_tree_write_through(prefix_tree *tree) {
    if (tree->n_blocked_tries > 0 && tiers_measure(tree->lower).buffered_bytes > 0) {
        return WRITE_THROUGH_BLOCKED;
    }
    if (tree->root.sets[SET_UNWRITTEN].next == &tree->root) {
        return WRITE_THROUGH_DONE;
    }
    node *end = next_turn(tree);
    if (end == &tree->root) {
        return WRITE_THROUGH_BLOCKED;
    }
    node *last = resumable_end(tree, end);
    const bool is_new = !last->was_offered;
    if (last != &tree->root && !(is_new ? offer_news(tree, last) : offer_missing(tree, last)) &&
        ++tree->n_blocked_tries < SPARE_TRIES + last->range.end / PIECE_TOKENS) {
        return WRITE_THROUGH_BLOCKED;
    }
    tree->n_blocked_tries = 0;
    if (!is_new || !last->was_offered) {
        node_set_remove(SET_UNWRITTEN, end);
    }
    return WRITE_THROUGH_MORE;
}
