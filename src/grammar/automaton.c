/* automaton.c: the subset construction, one transition at a time. */
#include "grammar/automaton.h"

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
    a->has_literals = mem_alloc(AUTOMATON_MAX_STATES, sizeof *a->has_literals);
    if (a->next == NULL || a->set_of == NULL || a->has_literals == NULL) {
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
    mem_free(a->has_literals);
}

bool automaton_is_full(const automaton *a) {
    return a->sets.is_full;
}

void automaton_allow(automaton *a, uint64_t n_steps) {
    a->max_steps = n_steps < UINT64_MAX - a->n_steps ? a->n_steps + n_steps : UINT64_MAX;
    a->is_paused = false;
}

bool automaton_can_work(automaton *a) {
    a->is_paused |= a->n_steps > a->max_steps && !a->sets.is_full;
    return !a->is_paused && !a->sets.is_full;
}

void automaton_abandon_step(automaton *a) {
    closure_abandon(a->closure);
    a->is_in_closure = false;
}

bool automaton_is_crowded(const automaton *a) {
    return a->sets.is_full || a->n_states > AUTOMATON_MAX_STATES / 4 ||
           a->sets.n_sets > (a->n_kept_sets + ITEM_SETS_MAX_SETS) / 2 ||
           a->sets.n_items > (a->n_kept_items + ITEM_SETS_MAX_ITEMS) / 2;
}

static bool has_literals(const automaton *a, automaton_state state) {
    for (size_t i = 0; i < automaton_count_items(a, state); i++) {
        const grammar_op op = automaton_item(a, state, i)->op;
        if (op == GRAMMAR_TOKEN || op == GRAMMAR_NOT_TOKEN) {
            return true;
        }
    }
    return false;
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
        a->has_literals[*state] = has_literals(a, (automaton_state)*state);
        memset(a->next[*state], 0, sizeof *a->next);
    }
    return (automaton_state)*state;
}

void automaton_keep(automaton *a, automaton_state *states, size_t n_states) {
    uint32_t roots[AUTOMATON_MAX_KEPT];
    ASSERT(n_states <= AUTOMATON_MAX_KEPT && !a->is_in_closure);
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
    uint32_t set = ITEM_SET_EMPTY;
    a->is_paused = a->is_in_closure = !closure_finish(a->closure, &a->n_steps, a->max_steps, &set);
    return state_of(a, set);
}

automaton_state automaton_start(automaton *a) {
    closure_add(a->closure, (item){GRAMMAR_AT_START, ITEM_SET_EMPTY, 0});
    return finish(a);
}

/* The result holds for the whole run of bytes that no item tells apart from this one. */
static void add_after_byte(automaton *a, automaton_state from, uint8_t byte) {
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
            closure_add(a->closure, (item){in->next, it->context, it->count});
        }
    }
    a->n_steps += automaton_count_items(a, from) / ITEMS_PER_STEP;
    a->first_byte = first;
    a->last_byte = last;
}

automaton_state automaton_learn_step(automaton *a, automaton_state from, uint8_t byte) {
    if (!automaton_can_work(a)) {
        return STATE_DEAD;
    }
    if (!a->is_in_closure) {
        add_after_byte(a, from, byte);
    }
    const automaton_state to = finish(a);
    for (size_t b = a->first_byte; b <= a->last_byte && !a->sets.is_full && !a->is_paused; b++) {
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

/* Returns whether any item takes the token. Those at one instruction are neighbours. */
static bool add_after_token(automaton *a, automaton_state from, uint32_t token,
                            bool is_wildcard_ok) {
    bool has_match = false, is_match = false;
    const item *begin = item_sets_begin(&a->sets, a->set_of[from]);
    for (const item *it = begin; it < item_sets_end(&a->sets, a->set_of[from]); it++) {
        const grammar_instruction *in = &a->g->code[it->at];
        if (in->op != GRAMMAR_TOKEN && (in->op != GRAMMAR_NOT_TOKEN || !is_wildcard_ok)) {
            continue;
        }
        if (it == begin || it[-1].at != it->at) {
            is_match = matches_token(a->g, in, token);
            a->n_steps += 1 + (in->high - in->low) / ITEMS_PER_STEP;
        }
        if (is_match) {
            closure_add(a->closure, (item){in->next, it->context, it->count});
            has_match = true;
        }
    }
    a->n_steps += automaton_count_items(a, from) / ITEMS_PER_STEP;
    return has_match;
}

automaton_state automaton_step_token(automaton *a, automaton_state from, uint32_t token,
                                     bool is_wildcard_ok, automaton_state spelled) {
    if (!a->has_literals[from]) {
        return spelled;
    }
    if (!automaton_can_work(a)) {
        return STATE_DEAD;
    }
    if (!a->is_in_closure) {
        if (!add_after_token(a, from, token, is_wildcard_ok)) {
            return spelled;
        }
        const item *end = item_sets_end(&a->sets, a->set_of[spelled]);
        for (const item *it = item_sets_begin(&a->sets, a->set_of[spelled]); it < end; it++) {
            closure_add(a->closure, *it);
        }
    }
    return finish(a);
}

automaton_state automaton_step_item(automaton *a, automaton_state from, size_t index) {
    if (!automaton_can_work(a)) {
        return STATE_DEAD;
    }
    if (!a->is_in_closure) {
        const item *it = item_sets_begin(&a->sets, a->set_of[from]) + index;
        closure_add(a->closure, (item){a->g->code[it->at].next, it->context, it->count});
    }
    return finish(a);
}

bool automaton_accepts(const automaton *a, automaton_state state) {
    return state != STATE_DEAD && automaton_item(a, state, 0)->op == GRAMMAR_ACCEPT;
}
