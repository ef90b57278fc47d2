/* constraint.h: what a request's grammar, triggers and reasoning budget let its reply go on with.
 *
 * It has *followed* the reply's tokens, and *looks* at the place after them and some drafts. What
 * it allows there depends on those tokens alone. Nothing allocates after it is created.
 *
 * Its work has no limit until it is given an allowance of steps. Past that it is *paused*, and its
 * answers are void. With a new allowance, either ask the same again, in the same order, and it goes
 * on where it was; or look anew. */
#pragma once
#include "grammar/token_index.h"
#include "lockstep.h"

enum {
    CONSTRAINT_MAX_MARKER_BYTES = 256,
    CONSTRAINT_MAX_TRIGGERS = 1024,
    CONSTRAINT_MAX_TOKEN_STEPS = 1 << 30, /* all the allowances of one draw */
};

typedef struct constraint constraint;

/* Any thread. Borrows only the index. `*out` is NULL if the options constrain nothing. */
MUST_USE error_code constraint_create(const ls_request_options *options, token_index *index,
                                      constraint **out, error_info *err);
void constraint_destroy(constraint *c);

void constraint_allow(constraint *c, uint64_t n_steps);
bool constraint_is_paused(const constraint *c);
uint64_t constraint_count_steps(const constraint *c);

/* The reply's next tokens, for good. Returns how many it has followed before a pause. Until it has
 * followed the next of them, it cannot look. */
size_t constraint_follow(constraint *c, const uint32_t *tokens, size_t n_tokens);
/* Returns how many of the drafts are allowed. Past one that is not, nothing is. After a pause, it
 * can only look anew. */
size_t constraint_look(constraint *c, const uint32_t *drafts, size_t n_drafts);

/* These are about the place of the last look. */

/* A bit for each token that may come; NULL if any may. Good until the next look or follow. */
const uint64_t *constraint_mask(constraint *c);
/* While the grammar alone decides, one token can be tried, which is quicker than a mask. */
bool constraint_is_in_grammar(const constraint *c);
bool constraint_try(constraint *c, uint32_t token);
/* For a token in the mask. One that ends a trigger or the reasoning, and has more text that the
 * grammar refuses, is found out only here, and then leaves the mask. */
bool constraint_confirm(constraint *c, uint32_t token);
/* The tokens that are likely to come because there is no choice of text. Ends the look. */
size_t constraint_forced(constraint *c, size_t max_tokens, uint32_t *tokens);
/* Why the mask is empty, or that it is paused for good. */
void constraint_explain(const constraint *c, error_info *err);
