/* outline.c: the tree's list in order of use has each parent ahead of its children, so any
 * head of it is a tree too. */
#include "cache/tree/outline.h"

#include <stdlib.h>

#include "cache/tree/node.h"

void prefix_outline_take(const prefix_tree *tree, ledger_scope scope, prefix_outline *outline) {
    *outline = (prefix_outline){.branches = outline->branches, .capacity = outline->capacity};
    for (const node *n = tree->root.older; n != &tree->root; n = n->older) {
        if (n->scope != scope) {
            continue;
        }
        outline->n_all_branches++;
        outline->n_tokens += ledger_range_count(n->range);
        outline->n_checkpoints += n->checkpoint != NULL;
        if (outline->n_branches < outline->capacity) {
            outline->branches[outline->n_branches++] =
                (prefix_branch){.range = n->range,
                                .has_checkpoint = n->checkpoint != NULL,
                                .idle_turns = tree->n_turns - n->used_turn,
                                .own_id = (uintptr_t)n,
                                .parent_id = (uintptr_t)n->parent,
                                .first_entry = n->entries[0]};
        }
    }
}

static int compare_branches(const void *left, const void *right) {
    const prefix_branch *a = left;
    const prefix_branch *b = right;
    if (a->range.begin != b->range.begin) {
        return a->range.begin < b->range.begin ? -1 : 1;
    }
    return (a->first_entry > b->first_entry) - (a->first_entry < b->first_entry);
}

void prefix_outline_order(prefix_outline *outline) {
    prefix_branch *branches = outline->branches;
    qsort(branches, outline->n_branches, sizeof *branches, compare_branches);
    for (size_t i = 0; i < outline->n_branches; i++) {
        size_t n_before = branches[i].range.begin > 0 ? i : 0;
        while (n_before > 0 && branches[n_before - 1].own_id != branches[i].parent_id) {
            n_before--;
        }
        branches[i].parent = n_before > 0 ? n_before - 1 : SIZE_MAX;
    }
}
