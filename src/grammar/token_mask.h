/* token_mask.h: finds all the tokens that can come in a state of an automaton. */
#pragma once
#include "grammar/automaton.h"
#include "grammar/token_index.h"

/* Where a token leads. One that ends the reply leads on only where the grammar is complete, before
 * it or with it. */
automaton_state token_mask_step(automaton *a, const token_index *index, automaton_state from,
                                uint32_t token);

/* How far a mask has been filled. It starts as {0}. */
typedef struct {
    bool has_begun;
    size_t n_slices, n_nodes; /* the second, of the next slice */
    size_t n_items, n_words;  /* likewise */
    bool leads_on;            /* the next item is a literal, and no guard ends it at once */
    size_t n_ends;
} mask_progress;

/* Sets just the bits of the tokens that do not lead to STATE_DEAD, unless the automaton becomes
 * full. If that pauses, the same call goes on. `path` is scratch, one longer than the longest
 * token. */
void token_mask_fill(automaton *a, const token_index *index, automaton_state state,
                     automaton_state *path, mask_progress *done, uint64_t *mask);
