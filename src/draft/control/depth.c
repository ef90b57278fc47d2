/* depth.c: the search along a step's ranked drafts, and the probes that keep its prices true. */
#include "draft/control/depth.h"

#include <math.h>

/* Probes may lose this share of the time. They start at the first of these credits, in steps, and
 * save up to the second. */
static const double PROBE_SHARE = 0.005, MIN_CREDIT = 0.25, MAX_CREDIT = 0.75;
/* Gains are reckoned against a plain step, so that is timed before it is in more doubt than this.
 */
static const double MAX_PLAIN_DOUBT = 0.08;
/* A probe must stand to win this much, if its time is this many deviations less than is thought. */
static const double MIN_PROMISE = 1.02, HOPE_DEVIATIONS = 1.5;

depth_outlook depth_forecast(const step_prices *prices, const draft *d, draft_price price) {
    depth_outlook best = {0, 1 / (prices->ns[0] + price.call_ns)};
    const size_t n_fitting = size_div_up(prices->max_drafts, prices->n_sequences);
    double reach = 1;
    double n_tokens = 1;
    for (size_t depth = 1; depth <= size_min(d->n_tokens, n_fitting); depth++) {
        reach *= d->confidences[depth - 1];
        n_tokens += reach;
        const double step_ns =
            prices->ns[size_min(depth * prices->n_sequences, prices->max_drafts)];
        const double rate = n_tokens / (step_ns + price.call_ns + (double)depth * price.token_ns);
        best = rate > best.rate ? (depth_outlook){depth, rate} : best;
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

static double rate_of(const step_prices *prices, const depth_ranking *ranking, double own_ns,
                      size_t n_drafts) {
    return ranking->tokens[n_drafts] / (prices->ns[n_drafts] + own_ns);
}

/* The neighbours find the row that starts a new tile in the kernels. */
static size_t next_rival(depth_explorer *e, size_t n_best) {
    const size_t rivals[] = {0, n_best + 1, n_best / 2, 2 * n_best + 1, n_best - (n_best > 0)};
    return rivals[e->n_turns++ % COUNT_OF(rivals)];
}

size_t depth_choose(depth_explorer *e, const step_times *times, const step_prices *prices,
                    const depth_ranking *ranking, double own_ns) {
    size_t n_best = 0;
    for (size_t n = 1; n <= ranking->n_drafts; n++) {
        if (rate_of(prices, ranking, own_ns, n) > rate_of(prices, ranking, own_ns, n_best)) {
            n_best = n;
        }
    }
    e->credit = fmin(e->credit + PROBE_SHARE, MAX_CREDIT);
    if (e->has_just_probed || ranking->n_drafts == 0) {
        e->has_just_probed = false;
        return n_best;
    }

    const size_t n_rival = size_min(next_rival(e, n_best), ranking->n_drafts);
    if (n_rival == n_best) {
        return n_best;
    }
    const double share =
        rate_of(prices, ranking, own_ns, n_rival) / rate_of(prices, ranking, own_ns, n_best);
    const double length = prices->ns[n_rival] / prices->ns[n_best];
    const double doubt = step_times_doubt(times, n_rival, n_best);
    const double hope = fmin(1 + HOPE_DEVIATIONS * doubt, n_rival > n_best ? length : INFINITY);
    const bool may_win = share * hope > MIN_PROMISE;
    /* Fewer drafts that may win risk no time against plain decoding, and need no credit. */
    e->has_just_probed = may_win && n_rival < n_best;
    if (!e->has_just_probed && e->credit >= MIN_CREDIT &&
        (may_win || (n_rival == 0 && doubt > MAX_PLAIN_DOUBT))) {
        e->has_just_probed = true;
        e->credit -= (1 - share) * length;
    }
    return e->has_just_probed ? n_rival : n_best;
}
