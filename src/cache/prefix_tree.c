/* prefix_tree.c: a radix tree whose edges are runs of entries, each with the span of its state.
 *
 * A child is found in one hash table, by its parent and first entry, so a wide tree costs no more
 * than a narrow one. All nodes are on a list in order of use. A use moves a path to the front,
 * deepest node first, so a parent is always ahead of its children and the last node is a leaf.
 *
 * Every use ends at the end of a node, which is split if need be. State that cannot be cut back
 * belongs there: at the count `range.end`. */
#include "cache/prefix_tree.h"

#include <string.h>

#include "base/mem.h"
#include "base/random.h"
#include "ledger/ledger.h"

enum { FIRST_BUCKETS = 64 };

typedef struct node node;
struct node {
    node *parent;
    node *next_in_bucket;
    node *newer, *older;
    prefix_tree_mark used_at;
    ledger_range range;    /* empty only at the root */
    ledger_entry *entries; /* those of `range` */
    exec_span *span;
};

struct prefix_tree {
    executor *ex;
    node root; /* also closes the list into a ring: `older` is the newest node */
    node **buckets;
    size_t n_buckets; /* a power of two */
    size_t n_nodes;
    size_t n_tokens;
    prefix_tree_mark now;
};

/* How far a lookup got: `n_matched` is past the start of `last`, unless that is the root. */
typedef struct {
    node *last;
    size_t n_matched;
} path;

static node **bucket_of(const prefix_tree *tree, const node *parent, ledger_entry first) {
    return &tree->buckets[random_mix(random_mix((uintptr_t)parent) + first) &
                          (tree->n_buckets - 1)];
}

static node *find_child(const prefix_tree *tree, const node *parent, ledger_entry first) {
    node *n = *bucket_of(tree, parent, first);
    while (n != NULL && (n->parent != parent || n->entries[0] != first)) {
        n = n->next_in_bucket;
    }
    return n;
}

static void table_add(prefix_tree *tree, node *n) {
    node **bucket = bucket_of(tree, n->parent, n->entries[0]);
    n->next_in_bucket = *bucket;
    *bucket = n;
}

static void table_remove(prefix_tree *tree, const node *n) {
    node **link = bucket_of(tree, n->parent, n->entries[0]);
    while (*link != n) {
        link = &(*link)->next_in_bucket;
    }
    *link = n->next_in_bucket;
}

static void table_grow(prefix_tree *tree) {
    node **buckets = mem_alloc(tree->n_buckets * 2, sizeof *buckets);
    if (buckets == NULL) {
        return; /* chains get longer */
    }
    mem_free(tree->buckets);
    tree->buckets = buckets;
    tree->n_buckets *= 2;
    for (node *n = tree->root.older; n != &tree->root; n = n->older) {
        table_add(tree, n);
    }
}

static void list_remove(node *n) {
    n->newer->older = n->older;
    n->older->newer = n->newer;
}

static void list_add_ahead_of(node *older, node *n) {
    n->older = older;
    n->newer = older->newer;
    n->newer->older = n;
    older->newer = n;
}

static void adopt(prefix_tree *tree, node *n, node *ahead_of) {
    table_add(tree, n);
    list_add_ahead_of(ahead_of, n);
    if (++tree->n_nodes > tree->n_buckets) {
        table_grow(tree);
    }
}

static void node_free(node *n) {
    if (n != NULL) {
        mem_free(n->entries);
        mem_free(n);
    }
}

/* `entries` are those of `range`. */
static node *node_create(node *parent, const ledger_entry *entries, ledger_range range) {
    node *n = mem_alloc(1, sizeof *n);
    ledger_entry *copy = mem_resize(NULL, ledger_range_count(range), sizeof *copy);
    if (n == NULL || copy == NULL) {
        mem_free(n);
        mem_free(copy);
        return NULL;
    }
    memcpy(copy, entries, ledger_range_count(range) * sizeof *copy);
    *n = (node){.parent = parent, .range = range, .entries = copy};
    return n;
}

/* Gives back the memory of entries that a node no longer has. */
static void shrink_entries(node *n) {
    ledger_entry *fewer = mem_resize(n->entries, ledger_range_count(n->range), sizeof *fewer);
    n->entries = fewer != NULL ? fewer : n->entries;
}

/* Moves what precedes `cut` to a new parent, so that the children of `n` stay its own. */
static bool split(prefix_tree *tree, node *n, size_t cut) {
    error_info ignored;
    exec_span *tail = NULL;
    node *head = node_create(n->parent, n->entries, (ledger_range){n->range.begin, cut});
    if (head == NULL ||
        tree->ex->verbs->span_split(tree->ex, n->span, cut, &tail, &ignored) != ERROR_NONE) {
        node_free(head);
        return false;
    }
    head->span = n->span;
    head->used_at = n->used_at;

    table_remove(tree, n);
    memmove(n->entries, n->entries + ledger_range_count(head->range),
            (n->range.end - cut) * sizeof *n->entries);
    n->parent = head;
    n->range.begin = cut;
    n->span = tail;
    shrink_entries(n);
    table_add(tree, n);
    adopt(tree, head, n);
    return true;
}

static void remove_leaf(prefix_tree *tree, node *leaf) {
    table_remove(tree, leaf);
    list_remove(leaf);
    tree->n_nodes--;
    tree->n_tokens -= ledger_range_count(leaf->range);
    tree->ex->verbs->span_release(tree->ex, leaf->span);
    node_free(leaf);
}

static bool trim_leaf(prefix_tree *tree, node *leaf, size_t n_tokens) {
    error_info ignored;
    exec_span *tail = NULL;
    const size_t cut = leaf->range.end - n_tokens;
    if (tree->ex->verbs->span_split(tree->ex, leaf->span, cut, &tail, &ignored) != ERROR_NONE) {
        return false;
    }
    tree->ex->verbs->span_release(tree->ex, tail);
    tree->n_tokens -= n_tokens;
    leaf->range.end = cut;
    shrink_entries(leaf);
    return true;
}

static path find_path(const prefix_tree *tree, const ledger_entry *entries, size_t n_entries) {
    path found = {(node *)&tree->root, 0};
    while (found.n_matched == found.last->range.end && found.n_matched < n_entries) {
        node *child = find_child(tree, found.last, entries[found.n_matched]);
        if (child == NULL) {
            break;
        }
        const size_t n_compared = size_min(child->range.end, n_entries) - found.n_matched;
        found.n_matched +=
            ledger_common_count(child->entries, entries + found.n_matched, n_compared);
        found.last = child;
    }
    return found;
}

/* As find_path, but ending with a node if the heap allows: the rest of it is not being used. */
static path open_path(prefix_tree *tree, const ledger_entry *entries, size_t n_entries) {
    path found = find_path(tree, entries, n_entries);
    if (found.n_matched < found.last->range.end && split(tree, found.last, found.n_matched)) {
        found.last = found.last->parent;
    }
    return found;
}

static void use_path(prefix_tree *tree, node *last) {
    for (node *n = last; n != &tree->root; n = n->parent) {
        list_remove(n);
        list_add_ahead_of(tree->root.older, n);
        n->used_at = tree->now;
    }
}

error_code prefix_tree_create(executor *ex, prefix_tree **out, error_info *err) {
    prefix_tree *tree = mem_alloc(1, sizeof *tree);
    node **buckets = mem_alloc(FIRST_BUCKETS, sizeof *buckets);
    if (tree == NULL || buckets == NULL) {
        mem_free(tree);
        mem_free(buckets);
        return error_memory(err);
    }
    *tree = (prefix_tree){.ex = ex, .buckets = buckets, .n_buckets = FIRST_BUCKETS};
    tree->root.newer = tree->root.older = &tree->root;
    *out = tree;
    return ERROR_NONE;
}

void prefix_tree_destroy(prefix_tree *tree) {
    if (tree != NULL) {
        while (prefix_tree_evict(tree, SIZE_MAX, prefix_tree_now(tree))) {
        }
        mem_free(tree->buckets);
        mem_free(tree);
    }
}

size_t prefix_tree_token_count(const prefix_tree *tree) {
    return tree->n_tokens;
}

size_t prefix_tree_match(const prefix_tree *tree, const ledger_entry *entries, size_t n_entries) {
    return find_path(tree, entries, n_entries).n_matched;
}

size_t prefix_tree_attach(prefix_tree *tree, exec_sequence *sequence, const ledger_entry *entries,
                          size_t n_entries) {
    const path found = open_path(tree, entries, n_entries);
    use_path(tree, found.last);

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

void prefix_tree_insert(prefix_tree *tree, exec_sequence *sequence, const ledger_entry *entries,
                        size_t n_entries) {
    path found = open_path(tree, entries, n_entries);
    const ledger_range rest = {found.n_matched, n_entries};
    if (rest.begin < rest.end && rest.begin == found.last->range.end) {
        error_info ignored;
        node *leaf = node_create(found.last, entries + rest.begin, rest);
        if (leaf != NULL && tree->ex->verbs->span_capture(tree->ex, sequence, rest, &leaf->span,
                                                          &ignored) == ERROR_NONE) {
            adopt(tree, leaf, tree->root.older);
            tree->n_tokens += ledger_range_count(rest);
            found.last = leaf;
        } else {
            node_free(leaf);
        }
    }
    use_path(tree, found.last);
}

prefix_tree_mark prefix_tree_now(prefix_tree *tree) {
    return ++tree->now;
}

void prefix_tree_touch(prefix_tree *tree, const ledger_entry *entries, size_t n_entries) {
    use_path(tree, open_path(tree, entries, n_entries).last);
}

bool prefix_tree_evict(prefix_tree *tree, size_t n_tokens, prefix_tree_mark used_before) {
    ASSERT(n_tokens > 0);
    node *leaf = tree->root.newer;
    if (leaf == &tree->root || leaf->used_at >= used_before) {
        return false;
    }
    if (n_tokens >= ledger_range_count(leaf->range) || !trim_leaf(tree, leaf, n_tokens)) {
        remove_leaf(tree, leaf);
    }
    return true;
}
