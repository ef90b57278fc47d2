/* node.h: the inside of the prefix tree, for the files that make it up. */
#pragma once
#include "cache/tree/prefix_tree.h"

/* Why a later prompt may leave the tree at a node's end. */
typedef struct {
    place_kind kind;
    prefix_turn turn;    /* that made it a place */
    bool is_spent;       /* a later prompt has reached it */
    unsigned n_bypasses; /* prompts of its conversation that have gone another way since */
    unsigned n_hits;     /* prompts that did leave here */
    uint64_t first_hit_turn, last_hit_turn;
} expectation;

/* What checkpoint_worth.c works out anew for each eviction or request. */
typedef struct {
    float demand;    /* the chance of a hit that a checkpoint here would serve */
    size_t n_before; /* the count of the last checkpoint before this node's end */
    bool is_related; /* to the request that begins, or to the conversation that is erased */
} node_survey;

typedef struct node node;

/* Each is a ring through the root, so that its nodes are found without a walk over the tree. */
typedef enum {
    SET_CHECKPOINTS,
    SET_TAILS,     /* all leaves that no checkpoint makes usable, and perhaps other nodes */
    SET_UNWRITTEN, /* ends of turns that are still to be offered to the disk */
    SET_COUNT,
} node_set;

typedef struct {
    node *previous, *next; /* NULL outside the set */
} node_link;

struct node {
    node *parent;
    node *next_in_bucket;
    node *newer, *older;
    node_link sets[SET_COUNT];
    size_t n_children;
    prefix_tree_mark used_at;
    uint64_t used_turn;
    ledger_scope scope;
    ledger_range range;    /* empty only at the root */
    ledger_entry *entries; /* those of `range` */
    exec_span *span;
    bool was_offered; /* the span, to the disk */

    /* The rest concerns the count `range.end`. */
    exec_checkpoint *checkpoint; /* or NULL */
    expectation expected;
    node_survey survey;
    bool has_lost_child;
    ledger_entry lost_entry; /* the first of the child that was last evicted */
    ledger_scope lost_scope;
    bool leads_to_tiers; /* they took a checkpoint here or further on, which needs this span */
};

struct prefix_tree {
    executor *ex;
    node root; /* also closes the list into a ring: `older` is the newest node */
    node **buckets;
    size_t n_buckets; /* a power of two */
    size_t n_nodes;
    size_t n_tokens;
    prefix_tree_mark now;
    uint64_t n_turns;
    size_t n_checkpoints, max_checkpoints;
    tiers *lower;           /* or NULL */
    ledger_entry *path;     /* [context_tokens], with `lower`: the entries of what it is offered */
    size_t n_blocked_tries; /* to write the oldest such turn */
};

/* How far a lookup got: `n_matched` is past the start of `last`, unless that is the root. */
typedef struct {
    node *last;
    size_t n_matched;
} node_path;

node *node_find_child(const prefix_tree *tree, const node *parent, ledger_key key); /* or NULL */
node_path node_find_path(const prefix_tree *tree, ledger_key key, size_t n_entries);
/* Likewise, but ending with a node if the heap allows: the rest of it is not being used. */
node_path node_open_path(prefix_tree *tree, ledger_key key, size_t n_entries);
void node_use_path(prefix_tree *tree, node *last);
/* The node that ends after exactly `n_entries`, split off if need be, as a use. Or NULL. */
node *node_open(prefix_tree *tree, ledger_key key, size_t n_entries);
/* The count of the last checkpoint at or before the node's end, or 0. */
size_t node_resumable_count(const node *n);
/* The entries up to its end, in the tree's `path`. */
ledger_key node_key(prefix_tree *tree, const node *last);

/* With the span of `sequence` from the parent's end to `n_entries`. NULL if memory is short. */
node *node_add_leaf(prefix_tree *tree, node *parent, exec_sequence *sequence, ledger_key key,
                    size_t n_entries);
/* Moves what precedes `cut` to a new parent, so that the children of `n` stay its own. */
bool node_split(prefix_tree *tree, node *n, size_t cut);
void node_remove_leaf(prefix_tree *tree, node *leaf);
void node_release_checkpoint(prefix_tree *tree, node *n); /* which may have none */

/* A node goes last in a set, unless it is in it already or is the root. */
void node_set_add(prefix_tree *tree, node_set set, node *n);
void node_set_remove(node_set set, node *n); /* which may not have it */
