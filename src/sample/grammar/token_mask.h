/* token_mask.h: finds all the tokens that can come in a state of an automaton. */
#pragma once
#include "sample/grammar/automaton.h"
#include "sample/grammar/token_index.h"

/* Where a token leads. One that ends the reply leads on only where the grammar is complete, before
 * it or with it. */
automaton_state token_mask_step(automaton *a, const token_index *index, automaton_state from,
                                uint32_t token);

/* Sets just the bits of the tokens that do not lead to STATE_DEAD, unless the automaton becomes
 * full. `path` is scratch, one longer than the longest token. */
void token_mask_fill(automaton *a, const token_index *index, automaton_state state,
                     automaton_state *path, uint64_t *mask);
