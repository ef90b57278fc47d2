/* prefix_tree.h: computed state, found by the tokens that led to it. One tree serves all requests.
 *
 * It is only a cache: when the heap or the executor refuses something, the tree keeps or gives
 * less, and stays correct. One thread at a time. */
#pragma once
#include "model/executor.h"

typedef struct prefix_tree prefix_tree;

MUST_USE error_code prefix_tree_create(executor *ex, prefix_tree **out, error_info *err);
void prefix_tree_destroy(prefix_tree *tree);

size_t prefix_tree_token_count(const prefix_tree *tree);
/* The length of the longest prefix of `entries` that the tree holds. This is not a use. */
size_t prefix_tree_match(const prefix_tree *tree, const ledger_entry *entries, size_t n_entries);

/* Extends a new sequence over the longest cached prefix of `entries`, and returns its length. */
size_t prefix_tree_attach(prefix_tree *tree, exec_sequence *sequence, const ledger_entry *entries,
                          size_t n_entries);
/* Keeps the state of `entries`, which `sequence` has committed. */
void prefix_tree_insert(prefix_tree *tree, exec_sequence *sequence, const ledger_entry *entries,
                        size_t n_entries);

/* Spans share memory with the sequences that they came from or were attached to, so evicting them
 * would free nothing. To spare them, take a mark, touch each live sequence's prefix, and evict
 * only what was last used before the mark. */
typedef uint64_t prefix_tree_mark;
prefix_tree_mark prefix_tree_now(prefix_tree *tree);
void prefix_tree_touch(prefix_tree *tree, const ledger_entry *entries, size_t n_entries);
/* Takes up to `n_tokens` off the end of the least recently used branch. False if there is none. */
bool prefix_tree_evict(prefix_tree *tree, size_t n_tokens, prefix_tree_mark used_before);
