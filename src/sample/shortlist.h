/* shortlist.h: the tokens of a row that are still in the running, and the steps of the sampler
 * chain that narrow them, in any order. None leaves it empty, and none allocates. */
#pragma once
#include "sample/logit_row.h"

/* A first top-k of at most this many lists them in order. Later sums are then the same bits,
 * whichever of the other tokens the row had. */
enum { SHORTLIST_MAX_SORTED = 128 };

/* Starts as {row, min_keep, .temperature = 1}, which stands for every token that is not banned. */
typedef struct {
    logit_row *row;
    size_t min_keep;    /* that top-p, min-p, typical and XTC leave */
    double temperature; /* that the logits have yet to be divided by */
    candidate *items;   /* the row's list, in no order; NULL until a step needs it */
    size_t n_items;
} shortlist;

void shortlist_top_k(shortlist *list, size_t count);
void shortlist_top_p(shortlist *list, double total);
void shortlist_min_p(shortlist *list, double share);
/* Keeps the tokens within `n_deviations` standard deviations of the best logit. */
void shortlist_top_n_sigma(shortlist *list, double n_deviations);
/* Keeps the tokens whose surprise is nearest to the entropy, up to a total probability. */
void shortlist_typical(shortlist *list, double total);
/* Of the tokens that are at least this probable, keeps only the least. */
void shortlist_exclude_top(shortlist *list, double threshold);
/* At 0 or less, only the best token is left. */
void shortlist_heat(shortlist *list, double temperature);
/* As a share of the most that this many tokens can have. */
double shortlist_entropy(shortlist *list);

/* The softmax of the tokens at or above `floor`, of which `token` is one: returns its
 * log-probability, and lists up to `*n_top` of the best, setting that to their count. */
float shortlist_softmax(shortlist *list, double floor, uint32_t token, ls_logprob *top,
                        size_t *n_top);

/* Around edits of the row: the first applies the temperature to it, and the second reads it. */
void shortlist_store(shortlist *list);
void shortlist_reload(shortlist *list);
/* Makes sure of `items`, and returns their best logit. */
double shortlist_top(shortlist *list);
