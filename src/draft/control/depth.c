/* depth.c: the search along a step's ranked drafts, and the exploring of other depths. */
#include "draft/control/depth.h"

#include <math.h>

/* Exploring may lose this share of the time. It starts at the first of these credits, in steps, and
 * saves up to the second. */
static const double EXPLORING_SHARE = 0.005, MIN_CREDIT = 0.25, MAX_CREDIT = 0.75;
/* Gains are relative to a plain step, so one is timed when it is more uncertain than this. */
static const double MAX_PLAIN_STDDEV = 0.08;
/* Another depth is tried if it would gain this much, were its time so many deviations shorter. */
static const double MIN_GAIN = 1.02, N_DEVIATIONS = 1.5;

bool depth_is_usual_rows(size_t n_rows) {
    return n_rows >> __builtin_ctzll(n_rows) <= 3;
}

static bool is_allowed(const step_costs *costs, size_t n_drafts) {
    return !costs->has_few_shapes || n_drafts == 0 ||
           depth_is_usual_rows(costs->n_sequences + n_drafts);
}

depth_estimate depth_best(const step_costs *costs, const draft *d, draft_cost cost) {
    depth_estimate best = {0, 1 / (costs->ns[0] + cost.call_ns)};
    const size_t n_fitting = size_div_up(costs->max_drafts, costs->n_sequences);
    double reach = 1;
    double n_tokens = 1;
    for (size_t depth = 1; depth <= size_min(d->n_tokens, n_fitting); depth++) {
        reach *= d->confidences[depth - 1];
        n_tokens += reach;
        const double step_ns = costs->ns[size_min(depth * costs->n_sequences, costs->max_drafts)];
        const double rate = n_tokens / (step_ns + cost.call_ns + (double)depth * cost.token_ns);
        if (rate > best.rate && (costs->n_sequences > 1 || is_allowed(costs, depth))) {
            best = (depth_estimate){depth, rate};
        }
    }
    return best;
}

/* Takes the next draft that is likeliest to be accepted. Returns its offer, or NULL. */
static depth_offer *take_likeliest(depth_offer *offers, size_t n_offers) {
    depth_offer *taker = NULL;
    double best = -1;
    for (depth_offer *o = offers; o < offers + n_offers; o++) {
        if (o->n_taken < o->draft->n_tokens &&
            o->reach * o->draft->confidences[o->n_taken] > best) {
            best = o->reach * o->draft->confidences[o->n_taken];
            taker = o;
        }
    }
    if (taker != NULL) {
        taker->n_taken++;
        taker->reach = best;
    }
    return taker;
}

void depth_rank(depth_offer *offers, size_t n_offers, size_t max_drafts, depth_ranking *out) {
    ASSERT(max_drafts <= DRAFT_MAX_TOKENS);
    for (size_t i = 0; i < n_offers; i++) {
        offers[i] = (depth_offer){offers[i].draft, 0, 1};
    }
    out->n_drafts = 0;
    out->tokens[0] = (double)n_offers;
    depth_offer *taker = NULL;
    while (out->n_drafts < max_drafts && (taker = take_likeliest(offers, n_offers)) != NULL) {
        out->takers[out->n_drafts++] = taker;
        out->tokens[out->n_drafts] = out->tokens[out->n_drafts - 1] + taker->reach;
    }
}

void depth_take(const depth_ranking *ranking, size_t n_drafts) {
    for (size_t i = n_drafts; i < ranking->n_drafts; i++) {
        ranking->takers[i]->n_taken--;
    }
}

static double rate_of(const step_costs *costs, const depth_ranking *ranking, double own_ns,
                      size_t n_drafts) {
    return ranking->tokens[n_drafts] / (costs->ns[n_drafts] + own_ns);
}

/* The neighbours find the row that starts a new tile in the kernels. */
static size_t next_other(depth_explorer *e, const step_costs *costs, size_t n_best, size_t n_most) {
    size_t n_next = n_best + 1;
    while (!is_allowed(costs, n_next)) {
        n_next++;
    }
    const size_t others[] = {0, n_next, n_best / 2, 2 * n_best + 1, n_best - (n_best > 0)};
    size_t n_other = size_min(others[e->n_turns++ % COUNT_OF(others)], n_most);
    while (!is_allowed(costs, n_other)) {
        n_other--;
    }
    return n_other;
}

size_t depth_choose(depth_explorer *e, const step_times *times, const step_costs *costs,
                    const depth_ranking *ranking, double own_ns) {
    size_t n_best = 0;
    for (size_t n = 1; n <= ranking->n_drafts; n++) {
        if (is_allowed(costs, n) &&
            rate_of(costs, ranking, own_ns, n) > rate_of(costs, ranking, own_ns, n_best)) {
            n_best = n;
        }
    }
    e->credit = fmin(e->credit + EXPLORING_SHARE, MAX_CREDIT);
    if (e->has_just_explored || ranking->n_drafts == 0) {
        e->has_just_explored = false;
        return n_best;
    }

    const size_t n_other = next_other(e, costs, n_best, ranking->n_drafts);
    if (n_other == n_best) {
        return n_best;
    }
    const double share =
        rate_of(costs, ranking, own_ns, n_other) / rate_of(costs, ranking, own_ns, n_best);
    const double length = costs->ns[n_other] / costs->ns[n_best];
    const double stddev = step_times_stddev(times, n_other, n_best);
    const double best_case = fmin(1 + N_DEVIATIONS * stddev, n_other > n_best ? length : INFINITY);
    const bool may_win = share * best_case > MIN_GAIN;
    /* Fewer drafts that may win risk no time against plain decoding, and need no credit. */
    e->has_just_explored = may_win && n_other < n_best;
    if (!e->has_just_explored && e->credit >= MIN_CREDIT &&
        (may_win || (n_other == 0 && stddev > MAX_PLAIN_STDDEV))) {
        e->has_just_explored = true;
        e->credit -= (1 - share) * length;
    }
    return e->has_just_explored ? n_other : n_best;
}
