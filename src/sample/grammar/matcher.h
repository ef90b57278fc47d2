/* matcher.h: one reply's place in a grammar, and the tokens that may come there.
 *
 * It has a current place and a saved one, so that drafts can be tried and taken back. Nothing
 * allocates after it is created. One thread at a time. */
#pragma once
#include "sample/grammar/token_index.h"

typedef struct matcher matcher;

/* Compiles the GBNF, and starts at its beginning. Borrows the index. */
MUST_USE error_code matcher_create(str text, token_index *index, matcher **out, error_info *err);
void matcher_destroy(matcher *m);

void matcher_restart(matcher *m);
void matcher_save(matcher *m);
void matcher_restore(matcher *m);

/* These say whether the grammar allows it. If not, nothing more matches. */
bool matcher_take_token(matcher *m, uint32_t token);
bool matcher_take_byte(matcher *m, uint8_t byte);
bool matcher_take_text(matcher *m, str text); /* all of it under one limit on work */

bool matcher_allows(
    matcher *m, uint32_t token); /* without taking it; a run of these shares one limit on work */
/* The tokens that matcher_take_token would accept. Good until the next call. */
const uint64_t *matcher_mask(matcher *m);
/* The token that is likely to come because the grammar leaves no choice of text; or TOKEN_NONE. */
uint32_t matcher_forced_token(matcher *m);

/* Since the last restart or restore, something was refused only because matching it would take
 * more than the limit of memory or work. */
bool matcher_is_overloaded(const matcher *m);
