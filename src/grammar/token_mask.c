/* token_mask.c: takes a slice whole where the automaton treats all its characters alike, and
 * otherwise walks its trie, leaving each branch at the first byte that fails. */
#include "grammar/token_mask.h"

enum { MAX_FRONT_STATES = 16 };

/* The well-formed characters past ASCII: ranges for the first two bytes, and the length. */
static const struct {
    uint8_t ranges[4];
    uint8_t n_bytes;
} WIDE_CHARS[] = {
    {{0xC2, 0xDF, 0x80, 0xBF}, 2}, {{0xE0, 0xE0, 0xA0, 0xBF}, 3}, {{0xE1, 0xEC, 0x80, 0xBF}, 3},
    {{0xED, 0xED, 0x80, 0x9F}, 3}, {{0xEE, 0xEF, 0x80, 0xBF}, 3}, {{0xF0, 0xF0, 0x90, 0xBF}, 4},
    {{0xF1, 0xF3, 0x80, 0xBF}, 4}, {{0xF4, 0xF4, 0x80, 0x8F}, 4},
};

/* The states that some number of a slice's characters lead to. */
typedef struct {
    automaton_state states[MAX_FRONT_STATES];
    size_t n_states;
    bool has_dead;
    bool has_too_many;
} front;

automaton_state token_mask_step(automaton *a, const token_index *index, automaton_state from,
                                uint32_t token) {
    if (token >= tokenizer_vocab_size(index->alphabet.tok)) {
        return STATE_DEAD;
    }
    if (tokenizer_is_end(index->alphabet.tok, token)) {
        const automaton_state to = automaton_accepts(a, from)
                                       ? from
                                       : automaton_step_token(a, from, token, false, STATE_DEAD);
        return automaton_accepts(a, to) ? to : STATE_DEAD;
    }
    const str text = token_index_text(index, token);
    automaton_state spelled = text.len > 0 ? from : STATE_DEAD;
    for (size_t i = 0; i < text.len; i++) {
        spelled = automaton_step(a, spelled, (uint8_t)text.ptr[i]);
    }
    return automaton_step_token(a, from, token, true, spelled);
}

static void join_front(front *f, automaton_state state) {
    for (size_t i = 0; i < f->n_states; i++) {
        if (f->states[i] == state) {
            return;
        }
    }
    if (f->n_states < MAX_FRONT_STATES) {
        f->states[f->n_states++] = state;
    } else {
        f->has_too_many = true;
    }
}

/* Over the last `n_bytes` of a character; `ranges` gives the first `n_given` of them. */
static void spread(automaton *a, automaton_state from, const uint8_t *ranges, size_t n_given,
                   size_t n_bytes, front *to) {
    const unsigned first = n_given > 0 ? ranges[0] : 0x80, last = n_given > 0 ? ranges[1] : 0xBF;
    automaton_state previous = STATE_UNKNOWN;
    for (unsigned byte = first; byte <= last && !to->has_too_many; byte++) {
        const automaton_state state = automaton_step(a, from, (uint8_t)byte);
        if (state == STATE_DEAD) {
            to->has_dead = true;
        } else if (state != previous && n_bytes == 1) {
            join_front(to, state);
        } else if (state != previous) {
            spread(a, state, n_given > 1 ? ranges + 2 : NULL, n_given > 1, n_bytes - 1, to);
        }
        previous = state;
    }
}

static front advance_front(automaton *a, const token_slice *slice, const front *from) {
    front to = {0};
    for (size_t i = 0; i < from->n_states; i++) {
        for (const char *range = slice->ranges; *range != '\0'; range += 2) {
            spread(a, from->states[i], (const uint8_t *)range, 1, 1, &to);
        }
        for (size_t k = 0; slice->has_wide_chars && k < COUNT_OF(WIDE_CHARS); k++) {
            spread(a, from->states[i], WIDE_CHARS[k].ranges, 2, WIDE_CHARS[k].n_bytes, &to);
        }
    }
    return to;
}

/* The n for which all runs of up to n of the slice's characters pass, and no longer one in it
 * does; SIZE_MAX if it is not that simple. */
static size_t count_free_chars(automaton *a, const token_slice *slice, automaton_state state) {
    front now = {{state}, .n_states = 1};
    for (size_t n_chars = 0; n_chars < SLICE_MAX_CHARS; n_chars++) {
        const front next = advance_front(a, slice, &now);
        if (next.has_dead || next.has_too_many) {
            return next.n_states == 0 ? n_chars : SIZE_MAX;
        }
        if (next.n_states == now.n_states &&
            memcmp(next.states, now.states, sizeof now.states) == 0) {
            break;
        }
        now = next;
    }
    return SLICE_MAX_CHARS;
}

static bool is_stopped(const automaton *a) {
    return a->is_paused || a->sets.is_full;
}

/* From the node `i` on. Returns the one at which the automaton has stopped, if it has. */
static size_t walk(automaton *a, const token_slice *slice, size_t i, automaton_state *path,
                   uint64_t *mask) {
    while (i < slice->n_nodes) {
        const trie_node node = slice->nodes[i];
        const automaton_state state = automaton_step(a, path[node.depth], node.byte);
        if (state == STATE_DEAD) {
            if (is_stopped(a)) {
                break;
            }
            i = node.skip;
            continue;
        }
        path[node.depth + 1] = state;
        if (node.token != TOKEN_NONE) {
            mask_add(mask, node.token);
        }
        i++;
    }
    return i;
}

/* The bits of one word of a mask that a token literal lists. */
static uint64_t listed_bits(const grammar *g, const grammar_instruction *in, size_t word) {
    uint64_t bits = 0;
    for (size_t i = in->low; i < in->high; i++) {
        const size_t first = size_max(g->token_ranges[i].first, word * 64);
        const size_t last = size_min(g->token_ranges[i].last, word * 64 + 63);
        bits |= first <= last ? UINT64_MAX >> (63 - (last - first)) << first % 64 : 0;
    }
    return bits;
}

static void add_literal(automaton *a, const token_index *index, const grammar_instruction *in,
                        size_t *word, uint64_t *mask) {
    const grammar_token_range *only = &a->g->token_ranges[in->low];
    const bool is_local = in->op == GRAMMAR_TOKEN && in->high - in->low == 1;
    const size_t end = size_min(is_local ? only->last / 64 + 1 : SIZE_MAX, index->n_words);
    *word = size_max(*word, is_local ? only->first / 64 : 0);
    for (; *word < end && automaton_can_work(a); ++*word) {
        const uint64_t bits = listed_bits(a->g, in, *word);
        mask[*word] |= (in->op == GRAMMAR_TOKEN ? bits : ~bits) & index->ongoing[*word];
        a->n_steps += 1 + (in->high - in->low) / 4;
    }
}

static void add_slice(automaton *a, const token_index *index, const token_slice *slice,
                      automaton_state *path, size_t *n_nodes, uint64_t *mask) {
    const size_t n_free =
        slice->ranges != NULL && *n_nodes == 0 ? count_free_chars(a, slice, path[0]) : SIZE_MAX;
    if (is_stopped(a)) {
        return;
    }
    if (n_free == SIZE_MAX) {
        *n_nodes = walk(a, slice, *n_nodes, path, mask);
    } else if (n_free > 0) {
        const uint64_t *taken = slice->up_to + (n_free - 1) * index->n_words;
        for (size_t word = 0; word < index->n_words; word++) {
            mask[word] |= taken[word];
        }
    }
}

void token_mask_fill(automaton *a, const token_index *index, automaton_state state,
                     automaton_state *path, mask_progress *done, uint64_t *mask) {
    if (!done->has_begun) {
        memset(mask, 0, index->n_words * sizeof *mask);
        path[0] = state;
        done->has_begun = true;
    }
    for (; done->n_slices < N_SLICES; done->n_slices++, done->n_nodes = 0) {
        add_slice(a, index, &index->slices[done->n_slices], path, &done->n_nodes, mask);
        if (is_stopped(a)) {
            return;
        }
    }
    const size_t n_items = a->has_literals[state] ? automaton_count_items(a, state) : 0;
    for (; done->n_items < n_items; done->n_items++, done->n_words = 0) {
        const grammar_instruction *in = automaton_item(a, state, done->n_items);
        if (in->op == GRAMMAR_TOKEN || in->op == GRAMMAR_NOT_TOKEN) {
            done->leads_on =
                done->leads_on || automaton_step_item(a, state, done->n_items) != STATE_DEAD;
        }
        if (done->leads_on) {
            add_literal(a, index, in, &done->n_words, mask);
        }
        if (is_stopped(a)) {
            return;
        }
        done->leads_on = false;
    }
    for (; done->n_ends < index->n_ends; done->n_ends++) {
        if (token_mask_step(a, index, state, index->ends[done->n_ends]) != STATE_DEAD) {
            mask_add(mask, index->ends[done->n_ends]);
        }
        if (is_stopped(a)) {
            return;
        }
    }
}
