/* checkpoint_worth.c: what each checkpoint of the prefix tree is worth.
 *
 * Every place has a chance that a later prompt leaves the tree there, whether or not it still has
 * a checkpoint. A checkpoint serves its own place and those after it, up to the next checkpoints,
 * and saves each of them the gap to the checkpoint before it. Its worth is that product. */
#include "cache/tree/checkpoint_worth.h"

/* A place's chance at each request: while it is fresh, and once a later prompt has reached it, when
 * only an edit or a fork returns to it. */
static const struct {
    float fresh, spent;
} CHANCES[PLACE_KIND_COUNT] = {
    [PLACE_INTERVAL] = {0.005f, 0.002f},  [PLACE_BRANCH] = {0.001f, 0.0004f},
    [PLACE_TURN_START] = {0.02f, 0.004f}, [PLACE_PROMPT_END] = {0.1f, 0.0004f},
    [PLACE_FIRST_END] = {0.02f, 0.02f},   [PLACE_FIRST_ANSWER] = {0.3f, 0.004f},
    [PLACE_HEADER] = {0.4f, 0.004f},      [PLACE_LAST_TOKEN] = {0.3f, 0.0004f},
    [PLACE_END] = {0.3f, 0.0004f},        [PLACE_AWAITED] = {8, 0.0004f},
};
/* Many requests that continue nothing are never continued either. */
static const float NEWCOMER_SHARE = 0.4f;

enum {
    /* After so many requests, a chance is down to a quarter. */
    NEWCOMER_TURNS = 2,
    FRESH_TURNS = 12,
    SPENT_TURNS = 32,
    /* A place that was last used more requests ago counts only if it has a checkpoint. So the work
     * for a request does not grow with the tree. */
    RECENT_TURNS = 128,
    /* Hits are counted as if over this many more requests: two in a row say little. */
    PRIOR_TURNS = 8,
    /* A prompt that has to pass a place again pays for one more step, as for so many tokens. */
    CUT_TOKENS = 16,
    /* Bytes that two checkpoints share are freed with the second, so neither counts as free. */
    MIN_BYTES_DIVISOR = 4,
};

static float fade(const prefix_tree *tree, uint64_t turn, uint64_t scale) {
    const float root = (float)scale / (float)(scale + tree->n_turns - turn);
    return root * root;
}

/* One side request says little against a branch, but a conversation that goes on elsewhere does. */
static float share_after(unsigned n_bypasses) {
    const float n = (float)n_bypasses;
    return 1 / (1 + n * n * n);
}

static float prior_chance(const prefix_tree *tree, const node *n) {
    const expectation *e = &n->expected;
    const float fresh = CHANCES[e->kind].fresh;
    if (e->kind == PLACE_FIRST_END) {
        return fresh * fade(tree, n->used_turn, SPENT_TURNS);
    }
    if (e->is_spent) {
        return CHANCES[e->kind].spent * fade(tree, e->turn.number, SPENT_TURNS) *
               fade(tree, n->used_turn, SPENT_TURNS);
    }
    return e->turn.continues || e->kind == PLACE_AWAITED
               ? fresh * fade(tree, e->turn.number, FRESH_TURNS)
               : fresh * NEWCOMER_SHARE * fade(tree, e->turn.number, NEWCOMER_TURNS);
}

/* The rate at which prompts have come back here. It is trusted for as long as it was seen. */
static float repeat_chance(const prefix_tree *tree, const expectation *e) {
    if (e->n_hits == 0) {
        return 0;
    }
    const uint64_t n_seen = e->last_hit_turn - e->first_hit_turn;
    return ((float)e->n_hits - 0.75f) / (float)(n_seen + PRIOR_TURNS) *
           fade(tree, e->last_hit_turn, 2 * n_seen + NEWCOMER_TURNS);
}

static float chance_of(const prefix_tree *tree, const node *n) {
    const expectation *e = &n->expected;
    const bool is_promised = e->kind == PLACE_AWAITED && !e->is_spent;
    return (prior_chance(tree, n) + repeat_chance(tree, e)) *
           share_after(is_promised ? 0 : e->n_bypasses);
}

bool node_is_recent(const prefix_tree *tree, const node *n) {
    return n != &tree->root && tree->n_turns - n->used_turn <= RECENT_TURNS;
}

/* Of the recent nodes. Counts `candidate`, which may be NULL, as if it had a checkpoint. */
static void survey(prefix_tree *tree, const node *candidate) {
    node *oldest = &tree->root;
    for (node *n = tree->root.older; node_is_recent(tree, n); n = n->older) {
        const node *up = n->parent;
        const bool resumes = up->checkpoint != NULL || up == candidate;
        n->survey = (node_survey){.demand = chance_of(tree, n),
                                  .n_before = resumes ? up->range.end : up->survey.n_before};
        oldest = n;
    }
    for (node *n = oldest; n != &tree->root; n = n->newer) {
        if (n->checkpoint == NULL && n != candidate) {
            n->parent->survey.demand += n->survey.demand;
        }
    }
}

/* After a survey. */
static float worth_of(const prefix_tree *tree, const node *n, size_t n_bytes) {
    const node_survey found =
        node_is_recent(tree, n)
            ? n->survey
            : (node_survey){chance_of(tree, n), node_resumable_count(n->parent), false};
    return found.demand * (float)(n->range.end - found.n_before + CUT_TOKENS) / (float)n_bytes;
}

node *checkpoint_least_worth(prefix_tree *tree, node *candidate, bool per_byte) {
    executor *ex = tree->ex;
    const size_t full_bytes = size_max(ex->verbs->memory(ex).one_checkpoint_bytes, 1);
    survey(tree, candidate);
    node *least = NULL;
    float least_worth = 0;
    for (node *n = tree->root.sets[SET_CHECKPOINTS].next; n != &tree->root;
         n = n->sets[SET_CHECKPOINTS].next) {
        const size_t n_bytes = per_byte ? size_max(ex->verbs->checkpoint_bytes(ex, n->checkpoint),
                                                   size_div_up(full_bytes, MIN_BYTES_DIVISOR))
                                        : full_bytes;
        const float worth = worth_of(tree, n, n_bytes);
        if (least == NULL || worth < least_worth) {
            least = n;
            least_worth = worth;
        }
    }
    const bool is_least =
        candidate != NULL && (least == NULL || worth_of(tree, candidate, full_bytes) < least_worth);
    return is_least ? candidate : least;
}

bool checkpoint_is_awaited(const node *n) {
    const expectation *e = &n->expected;
    const bool is_fresh = e->kind >= PLACE_FIRST_ANSWER && !e->is_spent;
    return (is_fresh || e->kind == PLACE_FIRST_END || e->n_hits > 2) && e->n_bypasses <= 2;
}

/* Counts a request against all that descends from the first turn of its conversation. */
static void bypass(prefix_tree *tree, const node *first_turn) {
    for (node *n = tree->root.older; node_is_recent(tree, n); n = n->older) {
        n->survey.is_related = n == first_turn || n->parent->survey.is_related;
        n->expected.n_bypasses += n->survey.is_related;
    }
}

prefix_turn prefix_tree_begin_turn(prefix_tree *tree, ledger_key key, size_t n_shared) {
    tree->n_turns++;
    node *last = tree->ex->needs_checkpoints ? node_open(tree, key, n_shared) : NULL;
    const node *first_turn = NULL;
    for (node *n = last; n != NULL && n != &tree->root; n = n->parent) {
        first_turn = n->expected.kind >= PLACE_FIRST_ANSWER ? n : first_turn;
    }
    if (first_turn != NULL) {
        bypass(tree, first_turn);
    }
    for (node *n = last; n != NULL && n != &tree->root; n = n->parent) {
        n->expected.is_spent = true;
        n->expected.n_bypasses = 0;
    }
    if (last != NULL) {
        expectation *e = &last->expected;
        e->first_hit_turn = e->n_hits++ == 0 ? tree->n_turns : e->first_hit_turn;
        e->last_hit_turn = tree->n_turns;
    }
    return (prefix_turn){tree->n_turns, first_turn != NULL};
}

prefix_turn prefix_tree_last_turn(const prefix_tree *tree, ledger_key key, size_t n_shared) {
    prefix_turn latest = {0};
    for (const node *n = node_find_path(tree, key, n_shared).last; n != NULL; n = n->parent) {
        latest = n->expected.turn.number > latest.number ? n->expected.turn : latest;
    }
    return latest;
}

node *checkpoint_expect(prefix_tree *tree, ledger_key key, checkpoint_place place,
                        prefix_turn turn) {
    node *n = node_open(tree, key, place.n_entries);
    if (n != NULL && (n->expected.is_spent || place.kind >= n->expected.kind)) {
        n->expected.kind = place.kind;
        n->expected.turn = turn;
        n->expected.is_spent = false;
        n->expected.n_bypasses = 0;
    }
    return n;
}

void prefix_tree_expect(prefix_tree *tree, ledger_key key, checkpoint_place place,
                        prefix_turn turn) {
    checkpoint_expect(tree, key, place, turn);
}
