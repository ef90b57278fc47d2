/* node.c: a radix tree whose edges are runs of entries, each with the span of its state.
 *
 * A child is found in one hash table, by its parent and first entry, so a wide tree costs no more
 * than a narrow one. All nodes are on a list in order of use. A use moves a path to the front,
 * deepest node first, so a parent is always ahead of its children and the last node is a leaf.
 *
 * Every use ends at the end of a node, which is split if need be. A checkpoint belongs there: it
 * has absorbed `range.end` entries, and has no count of its own that could disagree. No node ends
 * inside an image's run, so neither does a match or a checkpoint. */
#include "cache/tree/node.h"

#include <string.h>

#include "base/mem.h"
#include "base/random.h"
#include "ledger/ledger.h"

static node **bucket_of(const prefix_tree *tree, const node *parent, ledger_scope scope,
                        ledger_entry first) {
    return &tree->buckets[random_mix(random_mix((uintptr_t)parent + scope) + first) &
                          (tree->n_buckets - 1)];
}

/* Runs of two images may begin with the same entry. */
static bool begins_as(const node *n, const ledger_entry *entries) {
    const size_t n_compared = ledger_cut_after(n->entries, 1, ledger_range_count(n->range));
    size_t i = 0;
    while (i < n_compared && n->entries[i] == entries[i]) {
        i++;
    }
    return i == n_compared;
}

node *node_find_child(const prefix_tree *tree, const node *parent, ledger_key key) {
    const ledger_entry *rest = key.entries + parent->range.end;
    node *n = *bucket_of(tree, parent, key.scope, rest[0]);
    while (n != NULL && (n->parent != parent || n->scope != key.scope || !begins_as(n, rest))) {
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

void node_set_add(prefix_tree *tree, node_set set, node *n) {
    if (n != &tree->root && n->sets[set].next == NULL) {
        n->sets[set] = (node_link){tree->root.sets[set].previous, &tree->root};
        n->sets[set].previous->sets[set].next = n;
        tree->root.sets[set].previous = n;
    }
}

void node_set_remove(node_set set, node *n) {
    const node_link link = n->sets[set];
    if (link.next != NULL) {
        link.previous->sets[set].next = link.next;
        link.next->sets[set].previous = link.previous;
        n->sets[set] = (node_link){0};
    }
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

bool node_split(prefix_tree *tree, node *n, size_t cut) {
    ASSERT(!ledger_cuts_run(n->entries, cut - n->range.begin));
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

node *node_add_leaf(prefix_tree *tree, node *parent, exec_sequence *sequence, ledger_key key,
                    size_t n_entries) {
    error_info ignored;
    const ledger_range range = {parent->range.end, n_entries};
    node *leaf = node_create(parent, key.scope, key.entries + range.begin, range);
    if (leaf == NULL || tree->ex->verbs->span_capture(tree->ex, sequence, range, &leaf->span,
                                                      &ignored) != ERROR_NONE) {
        node_free(leaf);
        return NULL;
    }
    adopt(tree, leaf, tree->root.older);
    parent->n_children++;
    tree->n_tokens += ledger_range_count(range);
    node_set_add(tree, SET_TAILS, leaf);
    return leaf;
}

void node_release_checkpoint(prefix_tree *tree, node *n) {
    if (n->checkpoint != NULL) {
        tree->ex->verbs->checkpoint_release(tree->ex, n->checkpoint);
        n->checkpoint = NULL;
        tree->n_checkpoints--;
        node_set_remove(SET_CHECKPOINTS, n);
        node_set_add(tree, SET_TAILS, n);
    }
}

void node_remove_leaf(prefix_tree *tree, node *leaf) {
    table_remove(tree, leaf);
    list_remove(leaf);
    leaf->parent->n_children--;
    tree->n_nodes--;
    tree->n_tokens -= ledger_range_count(leaf->range);
    node_release_checkpoint(tree, leaf);
    for (node_set set = 0; set < SET_COUNT; set++) {
        node_set_remove(set, leaf);
    }
    node_set_add(tree, SET_TAILS, leaf->parent);
    tree->ex->verbs->span_release(tree->ex, leaf->span);
    node_free(leaf);
}

node_path node_find_path(const prefix_tree *tree, ledger_key key, size_t n_entries) {
    node_path found = {(node *)&tree->root, 0};
    n_entries = ledger_cut_before(key.entries, n_entries);
    while (found.n_matched == found.last->range.end && found.n_matched < n_entries) {
        node *child = node_find_child(tree, found.last, key);
        if (child == NULL) {
            break;
        }
        const size_t n_compared = size_min(child->range.end, n_entries) - found.n_matched;
        found.n_matched +=
            ledger_common_count(child->entries, key.entries + found.n_matched, n_compared);
        found.last = child;
    }
    found.n_matched = ledger_cut_before(key.entries, found.n_matched);
    return found;
}

node_path node_open_path(prefix_tree *tree, ledger_key key, size_t n_entries) {
    node_path found = node_find_path(tree, key, n_entries);
    if (found.n_matched < found.last->range.end && node_split(tree, found.last, found.n_matched)) {
        found.last = found.last->parent;
    }
    return found;
}

void node_use_path(prefix_tree *tree, node *last) {
    for (node *n = last; n != &tree->root; n = n->parent) {
        list_remove(n);
        list_add_ahead_of(tree->root.older, n);
        n->used_at = tree->now;
        n->used_turn = tree->n_turns;
    }
}

node *node_open(prefix_tree *tree, ledger_key key, size_t n_entries) {
    const node_path found = node_open_path(tree, key, n_entries);
    node_use_path(tree, found.last);
    const bool is_exact = found.n_matched == n_entries && found.last->range.end == n_entries;
    return is_exact && n_entries > 0 ? found.last : NULL;
}

size_t node_resumable_count(const node *n) {
    while (n->checkpoint == NULL && n->parent != NULL) {
        n = n->parent;
    }
    return n->range.end;
}

ledger_key node_key(prefix_tree *tree, const node *last) {
    for (const node *n = last; n != &tree->root; n = n->parent) {
        memcpy(tree->path + n->range.begin, n->entries,
               ledger_range_count(n->range) * sizeof *n->entries);
    }
    return (ledger_key){tree->path, last->scope};
}
