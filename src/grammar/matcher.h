/* matcher.h: one reply's place in a grammar, and the tokens that may come there.
 *
 * It has a current place and a saved one, so that drafts can be tried and taken back. Nothing
 * allocates after it is created. One thread at a time.
 *
 * Its work is counted in *steps*, of some 10 ns. When those that it was allowed are used up, it is
 * *paused*: it stays in its place, and refuses everything. With a new allowance, either make the
 * call that paused again, which goes on where it was, or restart or restore. */
#pragma once
#include "grammar/token_index.h"

enum { MATCHER_FIRST_STEPS = 1 << 24 }; /* the allowance with which it is created */

typedef struct matcher matcher;

/* Compiles the GBNF, and starts at its beginning. Borrows the index. */
MUST_USE error_code matcher_create(str text, token_index *index, matcher **out, error_info *err);
void matcher_destroy(matcher *m);

void matcher_allow(matcher *m, uint64_t n_steps);
bool matcher_is_paused(const matcher *m);
uint64_t matcher_count_steps(const matcher *m);

void matcher_restart(matcher *m);
void matcher_save(matcher *m);
void matcher_restore(matcher *m);

/* These say whether the grammar allows it. If not, nothing more matches. */
bool matcher_take_token(matcher *m, uint32_t token);
bool matcher_take_byte(matcher *m, uint8_t byte);
bool matcher_take_text(matcher *m, str text); /* cannot go on after a pause */

bool matcher_allows(matcher *m, uint32_t token); /* without taking it */
/* The tokens that matcher_take_token would accept. Good until the next call. */
const uint64_t *matcher_mask(matcher *m);
/* The token that is likely to come because the grammar leaves no choice of text; or TOKEN_NONE.
 * It cannot go on after a pause. */
uint32_t matcher_forced_token(matcher *m);

/* Since the last restart or restore, something was refused only because matching it would take
 * more than the limit of memory, or because it is paused. */
bool matcher_is_overloaded(const matcher *m);
