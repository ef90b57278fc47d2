/* automaton.c: the subset construction, one transition at a time. */
#include "sample/grammar/automaton.h"

#include "base/mem.h"

enum { ITEMS_PER_STEP = 8 }; /* passing over an item is that much quicker than following one */

static void forget_states(automaton *a) {
    a->n_states = STATE_DEAD + 1;
    a->sets.sets[ITEM_SET_EMPTY].tag = STATE_DEAD;
}

error_code automaton_init(automaton *a, const grammar *g, error_info *err) {
    *a = (automaton){.g = g};
    TRY(item_sets_init(&a->sets, err));
    TRY(closure_create(g, &a->sets, &a->closure, err));
    a->next = mem_resize(NULL, AUTOMATON_MAX_STATES, sizeof *a->next);
    a->set_of = mem_resize(NULL, AUTOMATON_MAX_STATES, sizeof *a->set_of);
    if (a->next == NULL || a->set_of == NULL) {
        return error_memory(err);
    }
    a->set_of[STATE_DEAD] = ITEM_SET_EMPTY;
    for (size_t byte = 0; byte < 256; byte++) {
        a->next[STATE_DEAD][byte] = STATE_DEAD;
    }
    forget_states(a);
    return ERROR_NONE;
}

void automaton_free(automaton *a) {
    item_sets_free(&a->sets);
    closure_destroy(a->closure);
    mem_free(a->next);
    mem_free(a->set_of);
}

bool automaton_is_full(const automaton *a) {
    return a->sets.is_full;
}

bool automaton_is_crowded(const automaton *a) {
    return a->sets.is_full || a->n_states > AUTOMATON_MAX_STATES / 4 ||
           a->sets.n_sets > (a->n_kept_sets + ITEM_SETS_MAX_SETS) / 2 ||
           a->sets.n_items > (a->n_kept_items + ITEM_SETS_MAX_ITEMS) / 2;
}

static automaton_state state_of(automaton *a, uint32_t set) {
    uint32_t *state = &a->sets.sets[set].tag;
    if (*state == STATE_UNKNOWN) {
        if (a->n_states == AUTOMATON_MAX_STATES) {
            a->sets.is_full = true;
            return STATE_DEAD;
        }
        *state = (uint32_t)a->n_states++;
        a->set_of[*state] = set;
        memset(a->next[*state], 0, sizeof *a->next);
    }
    return (automaton_state)*state;
}

void automaton_keep(automaton *a, automaton_state *states, size_t n_states) {
    uint32_t roots[AUTOMATON_MAX_KEPT];
    ASSERT(n_states <= AUTOMATON_MAX_KEPT);
    for (size_t i = 0; i < n_states; i++) {
        roots[i] = a->set_of[states[i]];
    }
    a->n_steps += a->sets.n_items / ITEMS_PER_STEP;
    item_sets_keep(&a->sets, roots, n_states);
    a->n_kept_sets = a->sets.n_sets;
    a->n_kept_items = a->sets.n_items;
    forget_states(a);
    for (size_t i = 0; i < n_states; i++) {
        states[i] = state_of(a, roots[i]);
    }
}

static automaton_state finish(automaton *a) {
    a->sets.is_full |= a->n_steps > AUTOMATON_MAX_STEPS;
    return state_of(a, closure_finish(a->closure, &a->n_steps));
}

automaton_state automaton_start(automaton *a) {
    closure_add(a->closure, (item){GRAMMAR_AT_START, 0, ITEM_SET_EMPTY});
    return finish(a);
}

/* The result holds for the whole run of bytes that no item tells apart from this one. */
automaton_state automaton_learn_step(automaton *a, automaton_state from, uint8_t byte) {
    if (a->sets.is_full) {
        return STATE_DEAD;
    }
    size_t first = 0, last = 255;
    const item *end = item_sets_end(&a->sets, a->set_of[from]);
    for (const item *it = item_sets_begin(&a->sets, a->set_of[from]); it < end; it++) {
        const grammar_instruction *in = &a->g->code[it->at];
        if (in->op != GRAMMAR_BYTE) {
            continue;
        }
        if (byte < in->low) {
            last = size_min(last, in->low - 1);
        } else if (byte > in->high) {
            first = size_max(first, in->high + 1);
        } else {
            first = size_max(first, in->low);
            last = size_min(last, in->high);
            closure_add(a->closure, (item){in->next, it->count, it->context});
        }
    }
    a->n_steps += automaton_count_items(a, from) / ITEMS_PER_STEP;
    const automaton_state to = finish(a);
    for (size_t b = first; b <= last && !a->sets.is_full; b++) {
        a->next[from][b] = to;
    }
    return to;
}

static bool matches_token(const grammar *g, const grammar_instruction *in, uint32_t token) {
    bool is_listed = false;
    for (size_t i = in->low; i < in->high && !is_listed; i++) {
        is_listed = token >= g->token_ranges[i].first && token <= g->token_ranges[i].last;
    }
    return is_listed == (in->op == GRAMMAR_TOKEN);
}

automaton_state automaton_step_token(automaton *a, automaton_state from, uint32_t token,
                                     bool is_wildcard_ok, automaton_state spelled) {
    bool is_matched = false;
    const item *end = item_sets_end(&a->sets, a->set_of[from]);
    for (const item *it = item_sets_begin(&a->sets, a->set_of[from]); it < end; it++) {
        const grammar_instruction *in = &a->g->code[it->at];
        if ((in->op == GRAMMAR_TOKEN || (in->op == GRAMMAR_NOT_TOKEN && is_wildcard_ok)) &&
            matches_token(a->g, in, token)) {
            closure_add(a->closure, (item){in->next, it->count, it->context});
            is_matched = true;
        }
    }
    a->n_steps += automaton_count_items(a, from) / ITEMS_PER_STEP;
    if (!is_matched) {
        a->sets.is_full |= a->n_steps > AUTOMATON_MAX_STEPS;
        return spelled;
    }
    end = item_sets_end(&a->sets, a->set_of[spelled]);
    for (const item *it = item_sets_begin(&a->sets, a->set_of[spelled]); it < end; it++) {
        closure_add(a->closure, *it);
    }
    return finish(a);
}

bool automaton_accepts(const automaton *a, automaton_state state) {
    return state != STATE_DEAD && automaton_item(a, state, 0)->op == GRAMMAR_ACCEPT;
}
