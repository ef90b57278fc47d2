/* automaton.h: a grammar as a deterministic automaton over bytes, built as far as it is used.
 *
 * A step that was taken before is one table look-up. All memory is reserved at the start. When it
 * runs out, the automaton is *full*: new steps lead to STATE_DEAD, and whatever was computed since
 * must be computed again after automaton_keep.
 *
 * New steps lead there too once the allowance of work is used up, and it is *paused*. With a new
 * allowance, the first new step must be the one that paused, which goes on where it was. */
#pragma once
#include "grammar/closure.h"

enum { AUTOMATON_MAX_STATES = 1 << 14, AUTOMATON_MAX_KEPT = 3 };

typedef uint16_t automaton_state;
enum { STATE_UNKNOWN, STATE_DEAD };

/* It points into itself, so it must not move. */
typedef struct {
    const grammar *g;
    item_sets sets; /* a set's tag is its state */
    closure *closure;
    automaton_state (*next)[256];
    uint32_t *set_of;   /* [n_states] */
    bool *has_literals; /* [n_states]: an item waits for a token literal */
    size_t n_states;
    size_t n_kept_sets, n_kept_items; /* by the last automaton_keep */
    uint64_t n_steps, max_steps;      /* of work, ever */
    bool is_paused;
    bool is_in_closure;           /* the step that paused has added its items */
    size_t first_byte, last_byte; /* those for which the step in progress holds */
} automaton;

MUST_USE error_code automaton_init(automaton *a, const grammar *g, error_info *err);
void automaton_free(automaton *a); /* also after a failed init, or if it is {0} */

bool automaton_is_full(const automaton *a);
void automaton_allow(automaton *a, uint64_t n_steps);
/* Whether it is neither full nor paused. It pauses here if its allowance is used up. */
bool automaton_can_work(automaton *a);
void automaton_abandon_step(automaton *a); /* the one that paused */
/* Much of the room that was free after the last automaton_keep is taken. */
bool automaton_is_crowded(const automaton *a);
/* Forgets all states but these, which get new numbers. */
void automaton_keep(automaton *a, automaton_state *states, size_t n_states);

automaton_state automaton_start(automaton *a);
automaton_state automaton_learn_step(automaton *a, automaton_state from, uint8_t byte);

static inline automaton_state automaton_step(automaton *a, automaton_state from, uint8_t byte) {
    const automaton_state known = a->next[from][byte];
    return known != STATE_UNKNOWN ? known : automaton_learn_step(a, from, byte);
}

/* Where `token` leads from `from` as a token literal, joined with `spelled`, where its bytes lead.
 * Negated literals count only with `is_wildcard_ok`. */
automaton_state automaton_step_token(automaton *a, automaton_state from, uint32_t token,
                                     bool is_wildcard_ok, automaton_state spelled);
/* Where one item of `from` alone leads, once it has matched. */
automaton_state automaton_step_item(automaton *a, automaton_state from, size_t index);

bool automaton_accepts(const automaton *a, automaton_state state);
/* The instructions that wait in a state: its items' places in the code. */
static inline size_t automaton_count_items(const automaton *a, automaton_state state) {
    return a->sets.sets[a->set_of[state]].end - a->sets.sets[a->set_of[state]].begin;
}

static inline const grammar_instruction *automaton_item(const automaton *a, automaton_state state,
                                                        size_t index) {
    return &a->g->code[item_sets_begin(&a->sets, a->set_of[state])[index].at];
}
