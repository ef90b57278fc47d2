/* checkpoints.c: what each checkpoint of the prefix tree is worth, and which one goes.
 *
 * Every place has a chance that a later prompt leaves the tree there, whether or not it still has
 * a checkpoint. A checkpoint serves its own place and those after it, up to the next checkpoints,
 * and saves each of them the gap to the checkpoint before it. Its worth is that product. */
#include "cache/prefix_node.h"

/* A place's chance while its turn is the last of its conversation, and afterwards, when only an
 * edit or a fork returns to it. */
static const struct {
    float fresh, spent;
} CHANCES[PLACE_KIND_COUNT] = {
    [PLACE_INTERVAL] = {0.02f, 0.001f},    [PLACE_BRANCH] = {0.001f, 0.001f},
    [PLACE_TURN_START] = {0.02f, 0.003f},  [PLACE_FIRST_END] = {0.1f, 0.1f},
    [PLACE_FIRST_ANSWER] = {0.1f, 0.001f}, [PLACE_HEADER] = {0.4f, 0.001f},
    [PLACE_LAST_TOKEN] = {0.4f, 0.001f},   [PLACE_END] = {0.4f, 0.001f},
    [PLACE_AWAITED] = {8, 0.001f}, [PLACE_PROMPT_END] = {0.1f, 0.001f},
};
/* Of a place where prompts keep leaving. */
static const float REPEAT_CHANCE = 0.3f;
/* Many requests that continue nothing are never continued either. */
static const float NEWCOMER_SHARE = 0.25f;

enum {
    /* After so many requests, a chance is down to a quarter. */
    NEWCOMER_TURNS = 2,
    FRESH_TURNS = 12,
    SPENT_TURNS = 64,
    /* Bytes that two checkpoints share are freed with the second, so neither counts as free. */
    MIN_BYTES_DIVISOR = 4,
};

static float fade(const prefix_tree *tree, uint64_t turn, unsigned scale) {
    const float root = (float)scale / (float)(scale + tree->n_turns - turn);
    return root * root;
}

static float chance_of(const prefix_tree *tree, const node *n) {
    const expectation *e = &n->expected;
    float chance = 0;
    if (e->is_spent) {
        chance = CHANCES[e->kind].spent * fade(tree, e->turn.number, SPENT_TURNS) *
                 fade(tree, n->used_turn, FRESH_TURNS);
    } else if (e->turn.continues || e->kind == PLACE_AWAITED) {
        chance = CHANCES[e->kind].fresh * fade(tree, e->turn.number, FRESH_TURNS);
    } else {
        chance =
            CHANCES[e->kind].fresh * NEWCOMER_SHARE * fade(tree, e->turn.number, NEWCOMER_TURNS);
    }
    if (e->n_hits > 1) {
        chance +=
            REPEAT_CHANCE * (1 - 1.5f / (float)e->n_hits) * fade(tree, e->hit_turn, FRESH_TURNS);
    }
    return chance;
}

/* Counts `candidate`, which may be NULL, as if it had a checkpoint. */
static void survey(prefix_tree *tree, const node *candidate) {
    for (node *n = tree->root.older; n != &tree->root; n = n->older) {
        const node *up = n->parent;
        const bool resumes = up->checkpoint != NULL || up == candidate;
        n->survey =
            (node_survey){chance_of(tree, n), resumes ? up->range.end : up->survey.n_before};
    }
    for (node *n = tree->root.newer; n != &tree->root; n = n->newer) {
        if (n->checkpoint == NULL && n != candidate) {
            n->parent->survey.demand += n->survey.demand;
        }
    }
}

/* Of the checkpoints and the candidate; NULL if there are none. */
static node *least_worth(prefix_tree *tree, const node *candidate, bool per_byte) {
    executor *ex = tree->ex;
    const size_t full_bytes = size_max(ex->verbs->memory(ex).one_checkpoint_bytes, 1);
    survey(tree, candidate);
    node *least = NULL;
    float least_worth = 0;
    for (node *n = tree->root.newer; n != &tree->root; n = n->newer) {
        if (n->checkpoint == NULL && n != candidate) {
            continue;
        }
        const size_t n_bytes = per_byte && n != candidate
                                   ? size_max(ex->verbs->checkpoint_bytes(ex, n->checkpoint),
                                              size_div_up(full_bytes, MIN_BYTES_DIVISOR))
                                   : full_bytes;
        const float worth =
            n->survey.demand * (float)(n->range.end - n->survey.n_before) / (float)n_bytes;
        if (least == NULL || worth < least_worth) {
            least = n;
            least_worth = worth;
        }
    }
    return least;
}

size_t prefix_tree_checkpoint_room(const prefix_tree *tree) {
    const executor *ex = tree->ex;
    if (!ex->needs_checkpoints) {
        return 0;
    }
    const size_t one_bytes = size_max(ex->verbs->memory(ex).one_checkpoint_bytes, 1);
    const size_t budget_bytes = ex->limits.checkpoint_bytes;
    /* One that is early in a window is smaller than the rest. */
    return size_min(tree->max_checkpoints, size_max(budget_bytes / one_bytes, budget_bytes > 0));
}

static bool ends_turn(place_kind kind) {
    return kind >= PLACE_HEADER;
}

bool checkpoint_is_awaited(const node *n) {
    return n->expected.kind == PLACE_FIRST_END || n->expected.n_hits > 1 ||
           (n->expected.kind >= PLACE_FIRST_ANSWER && !n->expected.is_spent);
}

void checkpoint_evict(prefix_tree *tree, node *n) {
    if (n->checkpoint != NULL) {
        spill_checkpoint(tree, n);
        tree->ex->verbs->checkpoint_release(tree->ex, n->checkpoint);
        n->checkpoint = NULL;
        tree->n_checkpoints--;
    }
}

bool prefix_tree_evict_checkpoint(prefix_tree *tree) {
    node *victim = least_worth(tree, NULL, true);
    if (victim != NULL) {
        checkpoint_evict(tree, victim);
    }
    return victim != NULL;
}

/* A turn whose end a prompt has reached is over, with the part of it that the prompt rewrote. */
static void spend_turn(prefix_tree *tree, uint64_t number) {
    for (node *n = tree->root.older; n != &tree->root; n = n->older) {
        n->expected.is_spent |=
            n->expected.turn.number == number && n->expected.kind != PLACE_AWAITED;
    }
}

prefix_turn prefix_tree_begin_turn(prefix_tree *tree, const ledger_entry *entries,
                                   size_t n_shared) {
    prefix_turn turn = {.number = ++tree->n_turns};
    node *last = tree->ex->needs_checkpoints ? node_open(tree, entries, n_shared) : NULL;
    if (last == NULL) {
        return turn;
    }
    last->expected.n_hits++;
    last->expected.hit_turn = turn.number;
    for (node *n = last; n != &tree->root; n = n->parent) {
        expectation *e = &n->expected;
        if (ends_turn(e->kind) && !turn.continues) {
            turn.continues = true;
            spend_turn(tree, e->turn.number);
        }
        e->is_spent = true;
    }
    return turn;
}

static node *expect(prefix_tree *tree, const ledger_entry *entries, checkpoint_place place,
                    prefix_turn turn) {
    node *n = node_open(tree, entries, place.n_entries);
    if (n != NULL && (n->expected.is_spent || place.kind >= n->expected.kind)) {
        n->expected.kind = place.kind;
        n->expected.turn = turn;
        n->expected.is_spent = false;
    }
    return n;
}

void prefix_tree_expect(prefix_tree *tree, const ledger_entry *entries, checkpoint_place place,
                        prefix_turn turn) {
    expect(tree, entries, place, turn);
}

void prefix_tree_checkpoint(prefix_tree *tree, exec_sequence *sequence, const ledger_entry *entries,
                            checkpoint_place place, prefix_turn turn) {
    executor *ex = tree->ex;
    prefix_tree_insert(tree, sequence, entries, place.n_entries);
    node *n = prefix_tree_checkpoint_room(tree) > 0 ? expect(tree, entries, place, turn) : NULL;
    if (n == NULL || n->checkpoint != NULL) {
        return;
    }
    for (;;) {
        error_info ignored;
        const bool has_count = tree->n_checkpoints < tree->max_checkpoints;
        const error_code code =
            has_count ? ex->verbs->snapshot(ex, sequence, &n->checkpoint, &ignored) : ERROR_MEMORY;
        if (code != ERROR_MEMORY) {
            tree->n_checkpoints += code == ERROR_NONE;
            return;
        }
        node *victim = least_worth(tree, n, has_count);
        if (victim == n) {
            return;
        }
        checkpoint_evict(tree, victim);
    }
}
