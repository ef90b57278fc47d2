/* logit_row.h: a view of one row of logits that finds the likely tokens without a copy or a sort.
 *
 * One view serves row after row, and allocates only when it is created. Results are the same bits
 * on every machine. */
#pragma once
#include "base/error.h"
#include "exec/best_logits.h"
#include "lockstep.h"
#include "sample/candidates.h"

typedef struct logit_row logit_row;

MUST_USE error_code logit_row_create(size_t n_vocab, logit_row **out, error_info *err);
void logit_row_destroy(logit_row *row);

/* Borrows `logits`, [n_vocab], until the next load. Fails if one of them is not finite. */
MUST_USE error_code logit_row_load(logit_row *row, const float *logits, error_info *err);
/* For a drafter's logits, where -INFINITY marks a token that it cannot propose. Fails on NaN, on
 * +INFINITY, and if nothing is finite. */
MUST_USE error_code logit_row_load_draft(logit_row *row, const float *logits, error_info *err);
/* Borrows a row's highest logits, all finite, and shows the other tokens as banned. The lowest of
 * them becomes the ceiling. Such a row has no softmax. */
void logit_row_load_best(logit_row *row, const best_logits *best);
/* For a drafter's: the other tokens count as ones that it cannot propose. */
void logit_row_load_draft_best(logit_row *row, const best_logits *best);
/* No token that the row was not given has a higher logit; -INFINITY if it has all. */
float logit_row_ceiling(const logit_row *row);
size_t logit_row_count(const logit_row *row);
float logit_row_top(const logit_row *row);
float logit_row_at(const logit_row *row, uint32_t token); /* as edited */

/* A token's logit in this view alone, to be set to a finite value, or to -INFINITY for a ban.
 * After a run of edits, settle the row before reading it. */
float *logit_row_edit(logit_row *row, uint32_t token);
void logit_row_settle(logit_row *row);
/* Bans the tokens whose bits are clear. The row is settled after each of these two. */
void logit_row_restrict(logit_row *row, const uint64_t *mask);
void logit_row_undo_edits(logit_row *row);

/* These two skip banned tokens, and fill one list, which the next such call overwrites. */
size_t logit_row_at_least(logit_row *row, double floor, candidate **out); /* in order of id */
size_t logit_row_best(logit_row *row, size_t count, candidate **out);     /* in no order */

/* A token's weight is exp(logit - top). */
void logit_row_weigh(const logit_row *row, candidate *items, size_t n_items);
/* Here it is exp((logit - top) / temperature), for a `top` that no item exceeds. */
void logit_row_weigh_against(double top, double temperature, candidate *items, size_t n_items);
double logit_row_total_weight(const logit_row *row);

/* Writes the `n_top` likeliest tokens of an unedited row, likeliest first, and returns the
 * logarithm of the total weight, for logit_row_logprob. */
double logit_row_softmax(logit_row *row, ls_logprob *top, size_t n_top);
/* From the logits as they were loaded, whatever was edited since. */
float logit_row_logprob(const logit_row *row, double log_total, uint32_t token);
