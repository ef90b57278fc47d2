/* spill.h: the prefix tree's offers to the tiers, which come before a release. */
#pragma once
#include "cache/tree/node.h"

bool spill_is_worthwhile(const node *n);
bool spill_checkpoint(prefix_tree *tree, node *n); /* whether the tiers now hold it */
void spill_span(prefix_tree *tree, const node *n);
