/* prefix_tree.c: what a ledger finds in the tree, and how its spans get there. */
#include "base/mem.h"
#include "cache/tree/node.h"

enum { FIRST_BUCKETS = 64 };

error_code prefix_tree_create(executor *ex, size_t max_checkpoints, tiers *lower, prefix_tree **out,
                              error_info *err) {
    prefix_tree *tree = mem_alloc(1, sizeof *tree);
    if (tree == NULL) {
        return error_memory(err);
    }
    *tree = (prefix_tree){
        .ex = ex,
        .buckets = mem_alloc(FIRST_BUCKETS, sizeof *tree->buckets),
        .n_buckets = FIRST_BUCKETS,
        .max_checkpoints = max_checkpoints,
        .lower = lower,
        .path = mem_resize(NULL, lower != NULL ? ex->limits.context_tokens : 1, sizeof *tree->path),
    };
    tree->root.newer = tree->root.older = &tree->root;
    for (node_set set = 0; set < SET_COUNT; set++) {
        tree->root.sets[set] = (node_link){&tree->root, &tree->root};
    }
    if (tree->buckets == NULL || tree->path == NULL) {
        prefix_tree_destroy(tree);
        return error_memory(err);
    }
    *out = tree;
    return ERROR_NONE;
}

void prefix_tree_clear(prefix_tree *tree) {
    for (node *n = tree->root.newer, *next = NULL; n != &tree->root; n = next) {
        next = n->newer;
        node_remove_leaf(tree, n);
    }
}

void prefix_tree_destroy(prefix_tree *tree) {
    if (tree != NULL) {
        prefix_tree_clear(tree);
        mem_free(tree->buckets);
        mem_free(tree->path);
        mem_free(tree);
    }
}

size_t prefix_tree_token_count(const prefix_tree *tree) {
    return tree->n_tokens;
}

prefix_match prefix_tree_match(const prefix_tree *tree, ledger_key key, size_t n_entries) {
    const node_path found = node_find_path(tree, key, n_entries);
    const node *last = found.last;
    const bool is_whole = found.n_matched == last->range.end;
    prefix_match match = {found.n_matched, found.n_matched, PREFIX_GOES_ON};
    if (tree->ex->needs_checkpoints) {
        match.n_usable = node_resumable_count(is_whole ? last : last->parent);
    }
    if (is_whole && last->has_lost_child && found.n_matched < n_entries &&
        last->lost_scope == key.scope && last->lost_entry == key.entries[found.n_matched]) {
        match.sequel = PREFIX_WAS_EVICTED;
    } else if (is_whole && last->n_children == 0) {
        match.sequel = PREFIX_ENDS;
    }
    return match;
}

const exec_checkpoint *prefix_tree_checkpoint_at(const prefix_tree *tree, ledger_key key,
                                                 size_t n_entries) {
    const node_path found = node_find_path(tree, key, n_entries);
    const bool is_exact = found.n_matched == n_entries && found.last->range.end == n_entries;
    return is_exact ? found.last->checkpoint : NULL;
}

/* The one that was used last, or NULL. */
static const node *newest_child(const prefix_tree *tree, const node *parent, ledger_scope scope) {
    const node *n = parent->n_children > 0 ? parent->older : &tree->root;
    while (n != &tree->root && (n->parent != parent || n->scope != scope)) {
        n = n->older;
    }
    return n != &tree->root ? n : NULL;
}

size_t prefix_tree_peek(const prefix_tree *tree, ledger_key key, size_t n_entries,
                        ledger_entry *out, size_t capacity) {
    const node_path found = node_find_path(tree, key, n_entries);
    size_t n_copied = 0;
    for (const node *n = found.last; n != NULL && n_copied < capacity;
         n = newest_child(tree, n, key.scope)) {
        for (size_t i = found.n_matched + n_copied; i < n->range.end && n_copied < capacity; i++) {
            out[n_copied++] = n->entries[i - n->range.begin];
        }
    }
    return n_copied;
}

bool prefix_tree_visit(const prefix_tree *tree, ledger_key key, size_t n_entries,
                       prefix_visitor visit, void *context) {
    const size_t n_shared = node_find_path(tree, key, n_entries).n_matched;
    for (const node *n = &tree->root; n->range.end < n_shared;) {
        n = node_find_child(tree, n, key);
        const ledger_range range = {n->range.begin, size_min(n->range.end, n_shared)};
        if (!visit(context, n->span, range, range.end == n->range.end ? n->checkpoint : NULL)) {
            return false;
        }
    }
    return true;
}

size_t prefix_tree_attach(prefix_tree *tree, exec_sequence *sequence, ledger_key key,
                          size_t n_entries) {
    const node_path found = node_open_path(tree, key, n_entries);
    node_use_path(tree, found.last);

    /* The path now heads the list, from the root down. */
    error_info ignored;
    size_t n_attached = 0;
    for (const node *n = tree->root.older; n_attached < found.n_matched; n = n->older) {
        const size_t end = size_min(n->range.end, found.n_matched);
        if (tree->ex->verbs->attach(tree->ex, sequence, n->span, end, &ignored) != ERROR_NONE) {
            break;
        }
        n_attached = end;
    }
    return n_attached;
}

/* A sequence that went on from the middle of a page has a copy of it, and one that computed cached
 * entries again has copies of theirs. A path that kept both would outgrow the pool. */
static node_path share_path(prefix_tree *tree, exec_sequence *sequence, ledger_key key,
                            size_t n_entries) {
    const node_path found = node_open_path(tree, key, n_entries);
    for (const node *n = found.last; n != &tree->root; n = n->parent) {
        if (n->range.end <= found.n_matched) {
            tree->ex->verbs->span_share(tree->ex, n->span, sequence);
        }
    }
    return found;
}

void prefix_tree_insert(prefix_tree *tree, exec_sequence *sequence, ledger_key key,
                        size_t n_entries) {
    n_entries = ledger_cut_before(key.entries, n_entries);
    const node_path found = share_path(tree, sequence, key, n_entries);
    const bool goes_on = found.n_matched < n_entries && found.n_matched == found.last->range.end;
    node *leaf = goes_on ? node_add_leaf(tree, found.last, sequence, key, n_entries) : NULL;
    node_use_path(tree, leaf != NULL ? leaf : found.last);
}

prefix_tree_mark prefix_tree_now(prefix_tree *tree) {
    return ++tree->now;
}

void prefix_tree_touch(prefix_tree *tree, exec_sequence *sequence, ledger_key key,
                       size_t n_entries) {
    node_use_path(tree, share_path(tree, sequence, key, n_entries).last);
}
