/* prefix_tree.c: a radix tree whose edges are runs of entries, each with the span of its state.
 *
 * A child is found in one hash table, by its parent and first entry, so a wide tree costs no more
 * than a narrow one. All nodes are on a list in order of use. A use moves a path to the front,
 * deepest node first, so a parent is always ahead of its children and the last node is a leaf.
 *
 * Every use ends at the end of a node, which is split if need be. A checkpoint belongs there: it
 * has absorbed `range.end` entries, and has no count of its own that could disagree. */
#include <string.h>

#include "base/mem.h"
#include "base/random.h"
#include "cache/prefix_node.h"
#include "ledger/ledger.h"

enum { FIRST_BUCKETS = 64 };

/* How far a lookup got: `n_matched` is past the start of `last`, unless that is the root. */
typedef struct {
    node *last;
    size_t n_matched;
} path;

static node **bucket_of(const prefix_tree *tree, const node *parent, ledger_scope scope,
                        ledger_entry first) {
    return &tree->buckets[random_mix(random_mix((uintptr_t)parent + scope) + first) &
                          (tree->n_buckets - 1)];
}

static node *find_child(const prefix_tree *tree, const node *parent, ledger_key key) {
    const ledger_entry first = key.entries[parent->range.end];
    node *n = *bucket_of(tree, parent, key.scope, first);
    while (n != NULL && (n->parent != parent || n->scope != key.scope || n->entries[0] != first)) {
        n = n->next_in_bucket;
    }
    return n;
}

static void table_add(prefix_tree *tree, node *n) {
    node **bucket = bucket_of(tree, n->parent, n->scope, n->entries[0]);
    n->next_in_bucket = *bucket;
    *bucket = n;
}

static void table_remove(prefix_tree *tree, const node *n) {
    node **link = bucket_of(tree, n->parent, n->scope, n->entries[0]);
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
static node *node_create(node *parent, ledger_scope scope, const ledger_entry *entries,
                         ledger_range range) {
    node *n = mem_alloc(1, sizeof *n);
    ledger_entry *copy = mem_resize(NULL, ledger_range_count(range), sizeof *copy);
    if (n == NULL || copy == NULL) {
        mem_free(n);
        mem_free(copy);
        return NULL;
    }
    memcpy(copy, entries, ledger_range_count(range) * sizeof *copy);
    *n = (node){.parent = parent, .scope = scope, .range = range, .entries = copy};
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
    node *head = node_create(n->parent, n->scope, n->entries, (ledger_range){n->range.begin, cut});
    if (head == NULL ||
        tree->ex->verbs->span_split(tree->ex, n->span, cut, &tail, &ignored) != ERROR_NONE) {
        node_free(head);
        return false;
    }
    head->span = n->span;
    head->used_at = n->used_at;
    head->used_turn = n->used_turn;
    head->was_offered = n->was_offered;
    head->n_children = 1;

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
    leaf->parent->n_children--;
    tree->n_nodes--;
    tree->n_tokens -= ledger_range_count(leaf->range);
    checkpoint_release(tree, leaf);
    tree->ex->verbs->span_release(tree->ex, leaf->span);
    node_free(leaf);
}

static void evict_leaf(prefix_tree *tree, node *leaf) {
    node *parent = leaf->parent;
    spill_span(tree, leaf);
    parent->has_lost_child = true;
    parent->lost_entry = leaf->entries[0];
    parent->lost_scope = leaf->scope;
    parent->leads_to_tiers |= leaf->leads_to_tiers;
    parent->awaits_disk |= leaf->awaits_disk;
    remove_leaf(tree, leaf);
}

static path find_path(const prefix_tree *tree, ledger_key key, size_t n_entries) {
    path found = {(node *)&tree->root, 0};
    while (found.n_matched == found.last->range.end && found.n_matched < n_entries) {
        node *child = find_child(tree, found.last, key);
        if (child == NULL) {
            break;
        }
        const size_t n_compared = size_min(child->range.end, n_entries) - found.n_matched;
        found.n_matched +=
            ledger_common_count(child->entries, key.entries + found.n_matched, n_compared);
        found.last = child;
    }
    return found;
}

/* As find_path, but ending with a node if the heap allows: the rest of it is not being used. */
static path open_path(prefix_tree *tree, ledger_key key, size_t n_entries) {
    path found = find_path(tree, key, n_entries);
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
        n->used_turn = tree->n_turns;
    }
}

node *node_open(prefix_tree *tree, ledger_key key, size_t n_entries) {
    const path found = open_path(tree, key, n_entries);
    use_path(tree, found.last);
    const bool is_exact = found.n_matched == n_entries && found.last->range.end == n_entries;
    return is_exact && n_entries > 0 ? found.last : NULL;
}

size_t node_resumable_count(const node *n) {
    while (n->checkpoint == NULL && n->parent != NULL) {
        n = n->parent;
    }
    return n->range.end;
}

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
        remove_leaf(tree, n);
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
    const path found = find_path(tree, key, n_entries);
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
    const path found = find_path(tree, key, n_entries);
    const bool is_exact = found.n_matched == n_entries && found.last->range.end == n_entries;
    return is_exact ? found.last->checkpoint : NULL;
}

/* The one that was used last, or NULL. */
static const node *newest_child(const prefix_tree *tree, const node *parent, ledger_scope scope) {
    const node *n = parent->older;
    while (n != &tree->root && (n->parent != parent || n->scope != scope)) {
        n = n->older;
    }
    return n != &tree->root ? n : NULL;
}

size_t prefix_tree_peek(const prefix_tree *tree, ledger_key key, size_t n_entries,
                        ledger_entry *out, size_t capacity) {
    const path found = find_path(tree, key, n_entries);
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
    const size_t n_shared = find_path(tree, key, n_entries).n_matched;
    for (const node *n = &tree->root; n->range.end < n_shared;) {
        n = find_child(tree, n, key);
        const ledger_range range = {n->range.begin, size_min(n->range.end, n_shared)};
        if (!visit(context, n->span, range, range.end == n->range.end ? n->checkpoint : NULL)) {
            return false;
        }
    }
    return true;
}

size_t prefix_tree_attach(prefix_tree *tree, exec_sequence *sequence, ledger_key key,
                          size_t n_entries) {
    const path found = open_path(tree, key, n_entries);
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

void prefix_tree_insert(prefix_tree *tree, exec_sequence *sequence, ledger_key key,
                        size_t n_entries) {
    path found = open_path(tree, key, n_entries);
    const ledger_range rest = {found.n_matched, n_entries};
    if (rest.begin < rest.end && rest.begin == found.last->range.end) {
        error_info ignored;
        node *leaf = node_create(found.last, key.scope, key.entries + rest.begin, rest);
        if (leaf != NULL && tree->ex->verbs->span_capture(tree->ex, sequence, rest, &leaf->span,
                                                          &ignored) == ERROR_NONE) {
            adopt(tree, leaf, tree->root.older);
            found.last->n_children++;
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

void prefix_tree_touch(prefix_tree *tree, ledger_key key, size_t n_entries) {
    use_path(tree, open_path(tree, key, n_entries).last);
}

static bool is_unusable(const prefix_tree *tree, const node *n) {
    return tree->ex->needs_checkpoints && n->n_children == 0 && n->checkpoint == NULL &&
           !n->leads_to_tiers;
}

bool prefix_tree_evict(prefix_tree *tree, size_t n_tokens, prefix_tree_mark used_before) {
    ASSERT(n_tokens > 0);
    node *leaf = tree->root.newer;
    if (leaf == &tree->root || leaf->used_at >= used_before) {
        return false;
    }
    for (node *n = leaf;
         tree->ex->needs_checkpoints && n != &tree->root && n->used_at < used_before;
         n = n->newer) {
        if (is_unusable(tree, n)) {
            evict_leaf(tree, n);
            return true;
        }
    }
    if (leaf->checkpoint != NULL && (checkpoint_is_awaited(leaf) || spill_is_worthwhile(leaf))) {
        spill_checkpoint(tree, leaf);
    }
    checkpoint_release(tree, leaf);
    if (n_tokens < ledger_range_count(leaf->range) && !is_unusable(tree, leaf)) {
        split(tree, leaf, leaf->range.end - n_tokens); /* or else all of it goes */
    }
    evict_leaf(tree, leaf);
    return true;
}

size_t prefix_tree_erase(prefix_tree *tree, ledger_key key, size_t n_entries, size_t n_kept) {
    open_path(tree, key, n_kept);
    node *n = open_path(tree, key, n_entries).last;
    while (n->range.end > n_kept && n->n_children == 0) {
        node *parent = n->parent;
        remove_leaf(tree, n);
        n = parent;
    }
    return size_min(n->range.end, n_entries);
}
