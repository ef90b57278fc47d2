/* erase.c: takes a conversation out of the prefix tree and the tiers. */
#include <string.h>

#include "base/mem.h"
#include "cache/tree/node.h"

typedef struct {
    prefix_tree *tree;
    ledger_key key;
    size_t n_entries;
    prefix_versions versions;
    const ledger *const *spared;
    size_t n_spared;
} erasure;

/* Marks the nodes that share more than `n_kept` entries with the conversation. */
static void relate(const erasure *e, size_t n_kept) {
    prefix_tree *tree = e->tree;
    node_open_path(tree, e->key, n_kept);
    const size_t n_more = ledger_cut_after(e->key.entries, n_kept + 1, e->n_entries);
    const node_path found = node_find_path(tree, e->key, n_more);
    const bool is_cached = found.n_matched > n_kept;
    for (node *n = tree->root.older; n != &tree->root; n = n->older) {
        n->survey.is_related = (is_cached && n == found.last) || n->parent->survey.is_related;
    }
}

/* If the branch is another conversation, unmarks the nodes that it needs. */
static bool spare_if_another(void *context, ledger_key branch, size_t n_entries) {
    const erasure *e = context;
    const size_t n_shared =
        ledger_common_count(branch.entries, e->key.entries, size_min(n_entries, e->n_entries));
    if (n_shared == n_entries ||
        !e->versions.is_another(e->versions.context, branch.entries, n_entries, n_shared)) {
        return false;
    }
    for (node *n = node_open_path(e->tree, branch, n_entries).last; n != NULL; n = n->parent) {
        n->survey.is_related = false;
    }
    return true;
}

/* The tiers may hold the tail of a branch whose head only the tree has. */
static void select_branch(erasure *e, const node *leaf, size_t n_kept) {
    tiers *lower = e->tree->lower;
    const size_t n_entries = leaf->range.end;
    ledger_entry *entries = mem_resize(NULL, n_entries, sizeof *entries);
    if (entries == NULL) {
        if (lower != NULL) {
            tiers_select(lower, node_key(e->tree, leaf), n_entries, n_kept, NULL, NULL);
        }
        return;
    }
    for (const node *n = leaf; n->parent != NULL; n = n->parent) {
        memcpy(entries + n->range.begin, n->entries,
               ledger_range_count(n->range) * sizeof *entries);
    }
    const ledger_key branch = {entries, leaf->scope};
    if (lower != NULL) {
        tiers_select(lower, branch, n_entries, n_kept, spare_if_another, e);
    }
    if (spare_if_another(e, branch, n_entries) && lower != NULL) {
        tiers_spare(lower, branch, n_entries);
    }
    mem_free(entries);
}

static void erase_from_tiers(erasure *e, size_t n_kept) {
    tiers *lower = e->tree->lower;
    tiers_select(lower, e->key, e->n_entries, n_kept, spare_if_another, e);
    for (size_t i = 0; i < e->n_spared; i++) {
        tiers_spare(lower, ledger_key_of(e->spared[i]), ledger_count(e->spared[i]));
    }
    tiers_erase_selected(lower);
}

static void erase_after(erasure *e, size_t n_kept) {
    prefix_tree *tree = e->tree;
    if (n_kept >= e->n_entries) {
        return;
    }
    const prefix_tree_mark mark = prefix_tree_now(tree);
    for (size_t i = 0; i < e->n_spared; i++) {
        node_open(tree, ledger_key_of(e->spared[i]), ledger_count(e->spared[i]));
    }
    relate(e, n_kept);
    for (const node *n = tree->root.older; n != &tree->root; n = n->older) {
        if (n->survey.is_related && n->n_children == 0) {
            select_branch(e, n, n_kept);
        }
    }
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

void prefix_tree_erase(prefix_tree *tree, const ledger *erased, prefix_versions versions,
                       const ledger *const *spared, size_t n_spared) {
    erasure e = {tree, ledger_key_of(erased), ledger_count(erased), versions, spared, n_spared};
    erase_after(&e, versions.n_opening);
    erase_after(&e, count_needed(&e));
}
