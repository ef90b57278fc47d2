/* prefix_tree.h: computed state, found by the tokens that led to it. One tree serves all requests.
 *
 * It is only a cache: when the heap or the executor refuses something, the tree keeps or gives
 * less, and stays correct. A key finds only what its own scope has put in. It keeps and finds an
 * image's run only whole. One thread at a time. */
#pragma once
#include "cache/tiers/tiers.h"
#include "cache/tree/checkpoint_places.h"
#include "ledger/ledger.h"

typedef struct prefix_tree prefix_tree;

/* What is evicted is offered to `lower` first, which may be NULL. */
MUST_USE error_code prefix_tree_create(executor *ex, size_t max_checkpoints, tiers *lower,
                                       prefix_tree **out, error_info *err);
void prefix_tree_destroy(prefix_tree *tree); /* offers nothing */
void prefix_tree_clear(prefix_tree *tree);   /* likewise */

size_t prefix_tree_token_count(const prefix_tree *tree);

typedef enum {
    PREFIX_ENDS,        /* nothing is cached past the shared entries */
    PREFIX_GOES_ON,     /* something else is */
    PREFIX_WAS_EVICTED, /* the entry that follows them was, once */
} prefix_sequel;

typedef struct {
    size_t n_shared; /* the longest prefix whose spans the tree holds */
    size_t n_usable; /* the longest at which a sequence can resume */
    prefix_sequel sequel;
} prefix_match;

/* Neither of these is a use. */
prefix_match prefix_tree_match(const prefix_tree *tree, ledger_key key, size_t n_entries);
/* Copies some of what was last cached after the shared part of `key`, and says how much. */
size_t prefix_tree_peek(const prefix_tree *tree, ledger_key key, size_t n_entries,
                        ledger_entry *out, size_t capacity);

/* Extends a new sequence over the longest cached prefix of `key`, and returns its length. */
size_t prefix_tree_attach(prefix_tree *tree, exec_sequence *sequence, ledger_key key,
                          size_t n_entries);
/* Keeps the spans of `key`, which `sequence` has committed. Those that it had already share the
 * sequence's memory from then on. */
void prefix_tree_insert(prefix_tree *tree, exec_sequence *sequence, ledger_key key,
                        size_t n_entries);

/* Spans share memory with the sequences that they came from or were attached to, so evicting them
 * would free nothing. To spare them, take a mark, touch each live sequence's prefix, and evict
 * only what was last used before the mark. */
typedef uint64_t prefix_tree_mark;
prefix_tree_mark prefix_tree_now(prefix_tree *tree);
/* As prefix_tree_insert, but adds nothing. */
void prefix_tree_touch(prefix_tree *tree, exec_sequence *sequence, ledger_key key,
                       size_t n_entries);
/* Takes a tail that no checkpoint makes usable, or else up to `n_tokens` off the end of the least
 * recently used branch. False if there is none. */
bool prefix_tree_evict(prefix_tree *tree, size_t n_tokens, prefix_tree_mark used_before);

/* The branches that leave a key after `n_shared` entries: all, or the one that goes on with `next`.
 */
typedef struct {
    size_t n_shared;
    bool has_next;
    ledger_entry next;
} prefix_branch_point;

/* As prefix_tree_evict, but it takes only what is worth less than a guess: an unusable tail, else
 * what has gone unused for many requests, else the newest of the `superseded` branches. */
bool prefix_tree_evict_stale(prefix_tree *tree, size_t n_tokens, prefix_tree_mark used_before,
                             ledger_key key, prefix_branch_point superseded);

/* Tells a conversation's other versions from other conversations. */
typedef struct {
    size_t n_opening; /* a version shares more entries than these */
    /* Of a branch that does, and leaves the conversation after `n_shared` entries. */
    bool (*is_another)(const void *context, const ledger_entry *entries, size_t n_entries,
                       size_t n_shared);
    const void *context;
} prefix_versions;
/* Forgets a conversation and its other versions, in the tiers too. What `spared` ledgers and other
 * conversations share with them stays. */
void prefix_tree_erase(prefix_tree *tree, const ledger *erased, prefix_versions versions,
                       const ledger *const *spared, size_t n_spared);
/* Shows the shared part of `key` a span at a time, in order, until `visit` says false.
 * `checkpoint` is NULL, or has absorbed `range.end` entries. It must not change the tree. */
typedef bool (*prefix_visitor)(void *context, const exec_span *span, ledger_range range,
                               const exec_checkpoint *checkpoint);
bool prefix_tree_visit(const prefix_tree *tree, ledger_key key, size_t n_entries,
                       prefix_visitor visit, void *context);

/* Checkpoints (checkpoints.c) */

/* How many there is room for; 0 if they are off, or the model needs none. */
size_t prefix_tree_checkpoint_room(const prefix_tree *tree);

/* A request, as the tree tells the worth of its checkpoints. */
typedef struct {
    uint64_t number;
    bool continues; /* a conversation: so it is likely to be continued in its turn */
} prefix_turn;

/* A new request shares the first `n_shared` of its entries with the tree. */
prefix_turn prefix_tree_begin_turn(prefix_tree *tree, ledger_key key, size_t n_shared);
/* The latest request that made a place among the first `n_shared` entries. It is not a new one. */
prefix_turn prefix_tree_last_turn(const prefix_tree *tree, ledger_key key, size_t n_shared);
/* Notes that a later prompt may leave `key` at a place, which may have a checkpoint or not. */
void prefix_tree_expect(prefix_tree *tree, ledger_key key, checkpoint_place place,
                        prefix_turn turn);
/* Inserts, expects, and takes a checkpoint of `sequence`, which ends at the place; unless every
 * checkpoint that would have to go for it is worth more. */
void prefix_tree_checkpoint(prefix_tree *tree, exec_sequence *sequence, ledger_key key,
                            checkpoint_place place, prefix_turn turn);
/* The checkpoint that has absorbed exactly `key`, or NULL. */
const exec_checkpoint *prefix_tree_checkpoint_at(const prefix_tree *tree, ledger_key key,
                                                 size_t n_entries);
/* Evicts the one that saves least for its bytes. False if there is none. */
bool prefix_tree_evict_checkpoint(prefix_tree *tree);

/* The disk tier (spill.c) */

typedef enum {
    WRITE_THROUGH_DONE,    /* nothing waits */
    WRITE_THROUGH_MORE,    /* call again */
    WRITE_THROUGH_BLOCKED, /* call again once the disk has caught up */
} write_through;

/* The turn that ends with `key` should outlive the process. */
void prefix_tree_end_turn(prefix_tree *tree, ledger_key key, size_t n_entries);
/* Offers one such turn to the tiers. */
write_through prefix_tree_write_through(prefix_tree *tree);
