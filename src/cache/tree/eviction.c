/* eviction.c: which of the prefix tree's spans go when the pool is short. */
#include "cache/tree/checkpoint_worth.h"
#include "cache/tree/spill.h"

static void evict_leaf(prefix_tree *tree, node *leaf) {
    node *parent = leaf->parent;
    spill_span(tree, leaf);
    parent->has_lost_child = true;
    parent->lost_entry = leaf->entries[0];
    parent->lost_scope = leaf->scope;
    parent->leads_to_tiers |= leaf->leads_to_tiers;
    if (leaf->sets[SET_UNWRITTEN].next != NULL) {
        node_set_add(tree, SET_UNWRITTEN, parent);
    }
    node_remove_leaf(tree, leaf);
}

static bool is_unusable(const prefix_tree *tree, const node *n) {
    return tree->ex->needs_checkpoints && n->n_children == 0 && n->checkpoint == NULL &&
           !n->leads_to_tiers;
}

static node *find_unusable(prefix_tree *tree, prefix_tree_mark used_before) {
    for (node *n = tree->root.sets[SET_TAILS].next, *next = NULL; n != &tree->root; n = next) {
        next = n->sets[SET_TAILS].next;
        if (!is_unusable(tree, n)) {
            node_set_remove(SET_TAILS, n);
        } else if (n->used_at < used_before) {
            return n;
        }
    }
    return NULL;
}

static void trim_leaf(prefix_tree *tree, node *leaf, size_t n_tokens) {
    if (leaf->checkpoint != NULL && (checkpoint_is_awaited(leaf) || spill_is_worthwhile(leaf))) {
        spill_checkpoint(tree, leaf);
    }
    node_release_checkpoint(tree, leaf);
    const size_t n_held = ledger_range_count(leaf->range);
    const size_t n_kept = ledger_cut_before(leaf->entries, n_held - size_min(n_held, n_tokens));
    if (n_kept > 0 && !is_unusable(tree, leaf)) {
        node_split(tree, leaf, leaf->range.begin + n_kept); /* or else all of it goes */
    }
    evict_leaf(tree, leaf);
}

bool prefix_tree_evict(prefix_tree *tree, size_t n_tokens, prefix_tree_mark used_before) {
    ASSERT(n_tokens > 0);
    node *leaf = tree->root.newer;
    if (leaf == &tree->root || leaf->used_at >= used_before) {
        return false;
    }
    node *unusable = find_unusable(tree, used_before);
    if (unusable != NULL) {
        evict_leaf(tree, unusable);
        return true;
    }
    trim_leaf(tree, leaf, n_tokens);
    return true;
}

static node *newest_leaf_of(prefix_tree *tree, ledger_key key, prefix_branch_point point,
                            prefix_tree_mark used_before) {
    const node_path found = node_open_path(tree, key, point.n_shared);
    if (point.n_shared == 0 || found.n_matched < point.n_shared ||
        found.last->range.end > point.n_shared) {
        return NULL;
    }
    for (node *n = tree->root.older; n != &tree->root; n = n->older) {
        const bool is_first =
            n->parent == found.last && (!point.has_next || n->entries[0] == point.next);
        n->survey.is_related = is_first || n->parent->survey.is_related;
        if (n->survey.is_related && n->n_children == 0 && n->used_at < used_before) {
            return n;
        }
    }
    return NULL;
}

bool prefix_tree_evict_stale(prefix_tree *tree, size_t n_tokens, prefix_tree_mark used_before,
                             ledger_key key, prefix_branch_point superseded) {
    if (find_unusable(tree, used_before) != NULL || !node_is_recent(tree, tree->root.newer)) {
        return prefix_tree_evict(tree, n_tokens, used_before);
    }
    node *leaf = newest_leaf_of(tree, key, superseded, used_before);
    if (leaf != NULL) {
        trim_leaf(tree, leaf, n_tokens);
    }
    return leaf != NULL;
}
