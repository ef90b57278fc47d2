/* checkpoint_worth.h: how likely each place of the prefix tree is to be resumed at. */
#pragma once
#include "cache/tree/node.h"

/* The recent nodes head the list in order of use, so each one's parent is among them. */
bool node_is_recent(const prefix_tree *tree, const node *n);
/* As prefix_tree_expect, and returns the node that ends at the place; or NULL. */
node *checkpoint_expect(prefix_tree *tree, ledger_key key, checkpoint_place place,
                        prefix_turn turn);
/* Whether the next request of a conversation, or a new conversation, would want it. */
bool checkpoint_is_awaited(const node *n);
/* Of the checkpoints and `candidate`, a node that has just been used and has none, or NULL. NULL if
 * there are none. */
node *checkpoint_least_worth(prefix_tree *tree, node *candidate, bool per_byte);
