/* shortlist.c: each step in time linear in the list. A first step that needs few tokens asks the
 * row for just those. An item's logit is always the row's. */
#include "sample/shortlist.h"

#include <float.h>
#include <math.h>

#include "base/fp.h"

static float clamp_to_float(double x) {
    return (float)fmax(-FLT_MAX, fmin(x, FLT_MAX));
}

double shortlist_top(shortlist *list) {
    if (list->items == NULL) {
        list->n_items = logit_row_at_least(list->row, -INFINITY, &list->items);
    }
    float top = -FLT_MAX;
    for (size_t i = 0; i < list->n_items; i++) {
        top = list->items[i].logit > top ? list->items[i].logit : top;
    }
    return top;
}

/* Returns the total weight. The best token weighs 1. */
static double weigh(shortlist *list, double *top) {
    *top = shortlist_top(list);
    logit_row_weigh_against(*top, list->temperature, list->items, list->n_items);
    return candidates_weight(list->items, list->n_items);
}

/* Leaves the first `n_kept`, which must be the best, or `min_keep` if that is more. */
static void cut(shortlist *list, size_t n_kept) {
    list->n_items = n_kept >= list->min_keep
                        ? n_kept
                        : candidates_keep(list->items, list->n_items, list->min_keep, INFINITY);
}

/* Moves those at or above `floor` to the front, and counts them. */
static size_t gather(shortlist *list, double floor) {
    size_t n_found = 0;
    for (size_t i = 0; i < list->n_items; i++) {
        const candidate item = list->items[i];
        if (item.logit >= floor) {
            list->items[i] = list->items[n_found];
            list->items[n_found++] = item;
        }
    }
    return n_found;
}

void shortlist_top_k(shortlist *list, size_t count) {
    if (list->items != NULL) {
        list->n_items = candidates_keep(list->items, list->n_items, count, INFINITY);
        return;
    }
    list->n_items = logit_row_best(list->row, count, &list->items);
    if (count <= SHORTLIST_MAX_SORTED) {
        candidates_sort(list->items, list->n_items);
    }
}

void shortlist_top_p(shortlist *list, double total) {
    double top = 0;
    const double weight = total * weigh(list, &top);
    cut(list, candidates_keep(list->items, list->n_items, SIZE_MAX, weight));
}

void shortlist_min_p(shortlist *list, double share) {
    const double gap = fp_log(share) * list->temperature;
    if (list->items == NULL && list->min_keep <= 1) {
        list->n_items = logit_row_at_least(list->row, logit_row_top(list->row) + gap, &list->items);
    }
    cut(list, gather(list, shortlist_top(list) + gap));
}

void shortlist_top_n_sigma(shortlist *list, double n_deviations) {
    const double top = shortlist_top(list);
    double sum = 0;
    double squares = 0;
    for (size_t i = 0; i < list->n_items; i++) {
        const double gap = list->items[i].logit - top;
        sum += gap;
        squares += gap * gap;
    }
    const double mean = sum / (double)list->n_items;
    const double variance = fmax(squares / (double)list->n_items - mean * mean, 0);
    list->n_items = gather(list, top - n_deviations * sqrt(variance));
}

/* The expected distance of a logit from the top. */
static double mean_gap(const shortlist *list, double top, double total) {
    double sum = 0;
    for (size_t i = 0; i < list->n_items; i++) {
        sum += list->items[i].weight * (top - list->items[i].logit);
    }
    return sum / total;
}

double shortlist_entropy(shortlist *list) {
    double top = 0;
    const double total = weigh(list, &top);
    const double entropy = mean_gap(list, top, total) / list->temperature + fp_log(total);
    return list->n_items > 1 ? entropy / fp_log((double)list->n_items) : 0;
}

void shortlist_typical(shortlist *list, double total) {
    double top = 0;
    const double weight = weigh(list, &top);
    /* Surprise less entropy is in proportion to the distance from the expected logit. */
    const double expected = top - mean_gap(list, top, weight);
    for (size_t i = 0; i < list->n_items; i++) {
        list->items[i].logit = clamp_to_float(-fabs(list->items[i].logit - expected));
    }
    cut(list, candidates_keep(list->items, list->n_items, SIZE_MAX, total * weight));
    shortlist_reload(list);
}

void shortlist_exclude_top(shortlist *list, double threshold) {
    double top = 0;
    const double lightest = threshold * weigh(list, &top);
    size_t n_probable = 0;
    for (size_t i = 0; i < list->n_items; i++) {
        n_probable += list->items[i].weight >= lightest;
    }
    if (n_probable > 1 && list->n_items - (n_probable - 1) >= list->min_keep) {
        const size_t n_out = candidates_keep(list->items, list->n_items, n_probable - 1, INFINITY);
        list->items += n_out;
        list->n_items -= n_out;
    }
}

void shortlist_heat(shortlist *list, double temperature) {
    const double product = list->temperature * temperature;
    if (product >= FLT_TRUE_MIN) {
        list->temperature = fmin(product, FLT_MAX);
    } else {
        shortlist_top_k(list, 1);
    }
}

float shortlist_softmax(shortlist *list, double floor, uint32_t token, ls_logprob *top,
                        size_t *n_top) {
    list->n_items = gather(list, floor);
    double best = 0;
    const double log_total = fp_log(weigh(list, &best));
    *n_top = size_min(*n_top, list->n_items);
    if (*n_top > 0) {
        candidates_sort(list->items, candidates_keep(list->items, list->n_items, *n_top, INFINITY));
    }
    size_t n_listed = 0;
    for (const candidate *c = list->items; c < list->items + *n_top && c->weight > 0; c++) {
        top[n_listed++] =
            (ls_logprob){c->token, (float)((c->logit - best) / list->temperature - log_total)};
    }
    *n_top = n_listed;
    return (float)((logit_row_at(list->row, token) - best) / list->temperature - log_total);
}

void shortlist_store(shortlist *list) {
    if (list->temperature != 1) {
        shortlist_top(list);
        for (const candidate *c = list->items; c < list->items + list->n_items; c++) {
            *logit_row_edit(list->row, c->token) = clamp_to_float(c->logit / list->temperature);
        }
        list->temperature = 1;
    }
}

void shortlist_reload(shortlist *list) {
    for (size_t i = 0; i < list->n_items; i++) {
        list->items[i].logit = logit_row_at(list->row, list->items[i].token);
    }
}
