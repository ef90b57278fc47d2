/* erase.c: takes a conversation out of the prefix tree and the tiers. */
#include "cache/tree/node.h"

typedef struct {
    prefix_tree *tree;
    ledger_key key;
    size_t n_entries;
    const ledger *const *spared;
    size_t n_spared;
} erasure;

/* Marks the nodes that share more than `n_kept` entries with the conversation. */
static void relate(const erasure *e, size_t n_kept) {
    prefix_tree *tree = e->tree;
    node_open_path(tree, e->key, n_kept);
    const node_path found = node_find_path(tree, e->key, n_kept + 1);
    const bool is_cached = found.n_matched > n_kept;
    for (node *n = tree->root.older; n != &tree->root; n = n->older) {
        n->survey.is_related = (is_cached && n == found.last) || n->parent->survey.is_related;
    }
}

/* The tiers may hold the tail of a branch whose head only the tree has. */
static void erase_from_tiers(const erasure *e, size_t n_kept) {
    prefix_tree *tree = e->tree;
    tiers_select(tree->lower, e->key, e->n_entries, n_kept);
    for (const node *n = tree->root.older; n != &tree->root; n = n->older) {
        if (n->survey.is_related && n->n_children == 0) {
            tiers_select(tree->lower, node_key(tree, n), n->range.end, n_kept);
        }
    }
    for (size_t i = 0; i < e->n_spared; i++) {
        tiers_spare(tree->lower, ledger_key_of(e->spared[i]), ledger_count(e->spared[i]));
    }
    tiers_erase_selected(tree->lower);
}

static void erase_after(const erasure *e, size_t n_kept) {
    prefix_tree *tree = e->tree;
    if (n_kept >= e->n_entries) {
        return;
    }
    const prefix_tree_mark mark = prefix_tree_now(tree);
    for (size_t i = 0; i < e->n_spared; i++) {
        node_open(tree, ledger_key_of(e->spared[i]), ledger_count(e->spared[i]));
    }
    relate(e, n_kept);
    if (tree->lower != NULL) {
        erase_from_tiers(e, n_kept);
    }
    for (node *n = tree->root.newer, *next = NULL; n != &tree->root && n->used_at < mark;
         n = next) {
        next = n->newer;
        if (n->survey.is_related) {
            node_remove_leaf(tree, n);
        }
    }
}

/* Where the last other conversation leaves this one, or goes on from its end. */
static size_t count_needed(const erasure *e) {
    prefix_tree *tree = e->tree;
    const node *n = node_open_path(tree, e->key, e->n_entries).last;
    for (size_t n_own = 0; n != &tree->root && n->n_children == n_own; n_own = 1) {
        n = n->parent;
    }
    return size_max(n->range.end, tree->lower != NULL
                                      ? tiers_count_needed(tree->lower, e->key, e->n_entries)
                                      : 0);
}

void prefix_tree_erase(prefix_tree *tree, const ledger *erased, size_t n_opening,
                       const ledger *const *spared, size_t n_spared) {
    const erasure e = {tree, ledger_key_of(erased), ledger_count(erased), spared, n_spared};
    erase_after(&e, n_opening);
    erase_after(&e, count_needed(&e));
}
