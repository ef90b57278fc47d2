/* prefix_node.h: the inside of the prefix tree, for the files that make it up. */
#pragma once
#include "cache/prefix_tree.h"

/* Why a later prompt may leave the tree at a node's end. */
typedef struct {
    place_kind kind;
    prefix_turn turn;    /* that made it a place */
    bool is_spent;       /* a later prompt has reached it */
    unsigned n_bypasses; /* prompts of its conversation that have gone another way since */
    unsigned n_hits;     /* prompts that did leave here */
    uint64_t first_hit_turn, last_hit_turn;
} expectation;

/* What checkpoints.c works out anew for each eviction or request. */
typedef struct {
    float demand;    /* the chance of a hit that a checkpoint here would serve */
    size_t n_before; /* the count of the last checkpoint before this node's end */
    bool is_related; /* to the request that begins */
} node_survey;

typedef struct node node;
struct node {
    node *parent;
    node *next_in_bucket;
    node *newer, *older;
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
    bool awaits_disk;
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
    tiers *lower;       /* or NULL */
    ledger_entry *path; /* [context_tokens], with `lower`: the entries of what it is offered */
    bool may_await_disk;
    size_t n_blocked_tries; /* to write the oldest such turn */
};

/* The node that ends after exactly `key`, split off if need be, as a use. Or NULL. */
node *node_open(prefix_tree *tree, ledger_key key, size_t n_entries);
/* The count of the last checkpoint at or before the node's end, or 0. */
size_t node_resumable_count(const node *n);

/* Whether the next request of a conversation, or a new conversation, would want it. */
bool checkpoint_is_awaited(const node *n);
void checkpoint_release(prefix_tree *tree, node *n); /* which may have none */

/* These come before a release. */
bool spill_is_worthwhile(const node *n);
bool spill_checkpoint(prefix_tree *tree, node *n); /* whether the tiers now hold it */
void spill_span(prefix_tree *tree, const node *n);
