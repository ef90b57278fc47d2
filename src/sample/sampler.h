/* sampler.h: one reply's sampler chain: the bias, the grammar, the steps in their order, and
 * the draw.
 *
 * It keeps no random state. A draw is a function of the settings, the ledger and the logits, so
 * a row gives the same token whenever, and however often, it is computed.
 *
 * Each call gives the grammar one allowance of work, a few milliseconds' worth. A draw that needs
 * more can be resumed. The calls for drafters then give less: fewer tokens, or no confidence. */
#pragma once
#include "ledger/ledger.h"
#include "sample/constraint.h"
#include "sample/partial_draw.h"
#include "tokenizer/tokenizer.h"

enum { SAMPLER_ALLOWANCE_STEPS = 1 << 17 };

#define TOKEN_UNFINISHED (TOKEN_NONE - 1)

typedef struct sampler sampler;

/* Everything but `tok` and `constraint` is copied. */
typedef struct {
    ls_sampling settings; /* with a definite seed */
    uint32_t choice;
    size_t n_vocab;
    size_t n_prompt; /* the ledger's entries before the reply */
    const ls_logit_bias *biases;
    size_t n_biases;
    const uint32_t *bans;
    size_t n_bans;
    const uint32_t *suppressed; /* the model's own bans */
    size_t n_suppressed;
    const ls_text *dry_breakers; /* as in ls_request_options */
    size_t n_dry_breakers;
    const tokenizer *tok;   /* spells tokens for the breakers; or NULL */
    constraint *constraint; /* for this sampler alone; or NULL */
} sampler_options;

/* Checks the settings and the biases. */
MUST_USE error_code sampler_create(const sampler_options *options, sampler **out, error_info *err);
void sampler_destroy(sampler *s);

/* The token that follows the ledger's entries, from their logits. Edits `row`; never allocates.
 * Where all that the constraint allows is banned, biases and bans give way first, and suppressed
 * tokens last. TOKEN_NONE if it allows nothing, which constraint_explain then explains.
 * TOKEN_UNFINISHED if it needs more work. From a row's best logits alone it gives the same token as
 * from all, or else TOKEN_UNPROVEN: then draw again, from the whole row. */
uint32_t sampler_draw(sampler *s, const ledger *l, logit_row *row);
/* Whether its draws and guesses can be given a row's best logits alone. */
bool sampler_takes_best(const sampler *s);
/* Goes on with an unfinished draw, which must have been the last call. `row` has been loaded with
 * the same logits again. */
uint32_t sampler_resume(sampler *s, const ledger *l, logit_row *row);
/* Right after the draw that gave `token`, with its row untouched: its log-probability in that
 * draw. `top` gets up to `*n_top` of the likeliest that could be drawn, and `*n_top` their count.
 */
float sampler_drawn_logprob(sampler *s, uint32_t token, ls_logprob *top, size_t *n_top);
/* For drafters: the token that sampler_draw would give from these logits if `drafts` had been
 * appended to `l`, which is the ledger of the draws. It changes no later draw, edits `row`, and
 * never allocates. `*confidence`, in [0, 1], is how likely a model with similar logits is to draw
 * the same. If every finite logit is banned, that is 0, and so is the token. */
uint32_t sampler_guess(sampler *s, const ledger *l, const ledger_entry *drafts, size_t n_drafts,
                       logit_row *row, float *confidence);
/* The tokens that are likely to follow the ledger's entries, because the grammar or the reasoning
 * budget leaves no choice of text. These two change no later draw, and never allocate. */
size_t sampler_forced(sampler *s, const ledger *l, size_t max_tokens, ledger_entry *tokens);
/* How many of the drafts could be drawn, as far as the grammar and the budget go. */
size_t sampler_count_allowed(sampler *s, const ledger *l, const ledger_entry *drafts,
                             size_t n_drafts);
/* Later draws come with a new ledger, which is `n_dropped` entries shorter than `l` and ends with
 * the same token. Their index in the reply goes on. */
void sampler_leave_ledger(sampler *s, const ledger *l, size_t n_dropped);

/* The standard Gumbel noise that a token gets at `index` in a reply. */
double sampler_noise(uint64_t seed, uint32_t choice, size_t index, uint32_t token);
