/* partial_draw.c: draws among all known tokens that top-p could keep, whatever the hidden ones
 * weigh. The winner stands if top-p surely keeps it, and no hidden token can beat it. */
#include "sample/partial_draw.h"

#include <math.h>

#include "base/fp.h"
#include "sample/noise.h"

/* Far more than two sums of the same weights can differ by, relatively. */
static const double ROUNDING = 1e-4;
static const double LEAST_EXPONENT = -80;

bool partial_is_known(const shortlist *list, size_t count) {
    bool is_known = list->n_items == count;
    for (size_t i = 0; i < list->n_items; i++) {
        is_known &= list->items[i].logit > logit_row_ceiling(list->row);
    }
    return is_known;
}

static double weight_ahead(const shortlist *list, uint32_t token) {
    const float logit = logit_row_at(list->row, token);
    double ahead = 0;
    for (const candidate *c = list->items; c < list->items + list->n_items; c++) {
        ahead += c->logit > logit || (c->logit == logit && c->token < token) ? c->weight : 0;
    }
    return ahead;
}

uint32_t partial_draw(const ls_sampling *settings, uint64_t key, shortlist *list, double floor) {
    logit_row *row = list->row;
    const double top = logit_row_top(row);
    const float ceiling = logit_row_ceiling(row);
    const bool has_top_k = settings->top_k > 0 && (size_t)settings->top_k < logit_row_count(row);
    const size_t n_seen = has_top_k ? (size_t)settings->top_k : logit_row_count(row);
    list->n_items = logit_row_at_least(row, nextafterf(ceiling, INFINITY), &list->items);
    logit_row_weigh(row, list->items, list->n_items);
    shortlist_top_k(list, n_seen);

    const size_t n_hidden = n_seen - list->n_items;
    bool keeps_hidden = n_hidden > 0 && ceiling >= floor;
    double sure_weight = INFINITY; /* top-p keeps a token that has less than this ahead of it */
    if (settings->top_p < 1) {
        const double known = candidates_weight(list->items, list->n_items);
        const double hidden = (double)n_hidden * fp_exp(fmax(ceiling - top, LEAST_EXPONENT));
        const double most_weight = settings->top_p * (known + hidden) * (1 + ROUNDING);
        sure_weight = settings->top_p * known * (1 - ROUNDING);
        keeps_hidden &= known < most_weight;
        list->n_items = candidates_keep(list->items, list->n_items, SIZE_MAX, most_weight);
    }
    const uint32_t winner = noise_draw(key, list, top, floor);
    const double ahead = weight_ahead(list, winner);
    /* Under top-k, reading the row is quicker than looking at every token's noise. */
    const bool may_lose =
        keeps_hidden && (has_top_k || noise_has_rival(key, list, top, winner, ceiling));
    return may_lose || (ahead > 0 && ahead >= sure_weight) ? TOKEN_UNPROVEN : winner;
}
