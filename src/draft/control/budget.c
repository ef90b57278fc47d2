/* budget.c: three ways for a resting drafter to get a turn, each with its own purse.
 *
 *   a probe   one short draft, from the request's credit: a share of its time, and what drafts
 * saved a loan    the next probe at once, after one that was right; the credit repays it a trial a
 * whole backlog and a few probes, from the runner's savings. The first is free, since nothing else
 * can show what a drafter with a long backlog is worth. */
#include "draft/control/budget.h"

#include <math.h>

enum {
    FEW_ENTRIES = 16, /* that a proposal takes in by itself */
    N_MEASURING_CALLS = 2,
    N_TRIAL_PROBES = 6, /* not counting those that follow a hit */
    MAX_LOANS = 3,
    LOAN_TOKENS = 3,
    DEEPER_EVERY = 8, /* so that the price of the next row can be learned */
    MEASURED_ENTRIES = 8,
    OUTCLASSED_MEMORY = 64,
    LATER_TURNS = 4, /* that a conversation is thought to have, which all use the state */
};

/* Shares of the time. */
static const double CREDIT_SHARE = 0.01, SAVINGS_SHARE = 0.005;
/* Of the longest that the reply can take: a backlog that is tried with and without reason to hope.
 * Of its likely time: what a trial's probes may borrow. */
static const double HOPEFUL_TRIAL_SHARE = 0.1, TRIAL_SHARE = 0.005, TRIAL_PROBES_SHARE = 0.012;
/* In steps: what drafts have saved counts up to the first, and whatever its record promises, a
 * drafter that has lost the second rests. */
static const double MAX_SAVED_STEPS = 6, MAX_LOST_STEPS = 6;
/* A gain that is thought to be less than this may be none, so no backlog is staked on it. */
static const double GAIN_MARGIN = 1.05;
/* The acceptance of a drafter at its best. */
static const float BEST_CHANCE = 0.9f;

/* One request before one runner. */
typedef struct {
    drafter_runner *runner;
    budget_step *step;
    request_drafts *request;
    draft_link *link;
    draft_price price;
    size_t max_tokens;
    double free_rate; /* without this drafter */
    bool is_suspect;
} budget_inputs;

static depth_outlook outlook(const budget_inputs *h, hit_span span) {
    draft likely;
    acceptance_forecast(&h->runner->acceptance, span, h->max_tokens, &likely);
    return depth_forecast(h->step->prices, &likely, h->price);
}

static bool could_ever_pay(const budget_inputs *h) {
    draft best = {.n_tokens = h->max_tokens};
    for (size_t i = 0; i < best.n_tokens; i++) {
        best.confidences[i] = BEST_CHANCE;
    }
    /* A first call is slow, and says little. */
    const bool is_known = h->runner->n_judged >= N_MEASURING_CALLS || h->link->is_outclassed;
    return !is_known || depth_forecast(h->step->prices, &best, h->price).rate > h->free_rate;
}

static double plain_ns(const budget_inputs *h) {
    return h->step->prices->ns[0] / (double)h->step->prices->n_sequences;
}

/* A reply that has already run long is likely to run as long again. */
static double tokens_left(const budget_inputs *h) {
    return fmin((double)ledger_room(h->request->ledger),
                fmax(h->step->reply_tokens, (double)h->request->n_generated));
}

/* What the drafter usually saves over the rest of the conversation, less the cost of following it
 * where a free drafter does better. */
static double saving_ns(const budget_inputs *h) {
    const double gain = outlook(h, SPAN_USUAL).rate * h->step->prices->ns[0];
    const double outclassed = h->link->outclassed_share;
    const double n_later = h->request->is_later_turn ? LATER_TURNS * h->step->reply_tokens : 0;
    return (tokens_left(h) + n_later) * ((1 - outclassed) * (1 - GAIN_MARGIN / gain) * plain_ns(h) -
                                         outclassed * runner_entry_ns(h->runner));
}

static double probe_ns(const budget_inputs *h) {
    return h->price.call_ns + h->price.token_ns;
}

static bool start_trial(const budget_inputs *h, double backlog_ns) {
    drafter_runner *r = h->runner;
    const bool is_first = r->n_judged == 0 && !h->is_suspect;
    const double cost_ns = is_first ? 0 : backlog_ns + N_TRIAL_PROBES * probe_ns(h);
    if (h->link->has_had_trial || cost_ns > r->savings_ns) {
        return false;
    }
    const double share = r->n_judged == 0 || saving_ns(h) > 0 ? HOPEFUL_TRIAL_SHARE : TRIAL_SHARE;
    if (backlog_ns > share * (double)ledger_room(h->request->ledger) * plain_ns(h)) {
        return false;
    }
    r->savings_ns -= cost_ns;
    h->link->has_had_trial = true;
    h->link->n_trial_probes = N_TRIAL_PROBES;
    return true;
}

static bool should_catch_up(const budget_inputs *h, size_t backlog, bool pays_now) {
    const size_t n_coming = ledger_range_count(ledger_pending(h->request->ledger));
    const double backlog_ns = runner_entry_ns(h->runner) * (double)(backlog + n_coming);
    draft_link *link = h->link;
    if (link->is_catching_up || (pays_now && saving_ns(h) > backlog_ns)) {
        return true;
    }
    link->is_catching_up = start_trial(h, backlog_ns);
    if (!link->is_catching_up && link->credit_ns >= backlog_ns + probe_ns(h)) {
        link->credit_ns -= backlog_ns;
        link->is_catching_up = true;
    }
    return link->is_catching_up;
}

/* Returns whether the request is near enough for a proposal. */
static bool follow(const budget_inputs *h, bool pays_now) {
    drafter_runner *r = h->runner;
    size_t backlog = runner_backlog(r, h->request);
    if (backlog > FEW_ENTRIES && r->costs.n_times < N_MEASURING_CALLS && r->n_judged == 0 &&
        !h->is_suspect) {
        if (!runner_catch_up(r, h->request, MEASURED_ENTRIES)) {
            return false;
        }
        backlog = runner_backlog(r, h->request);
    }
    if (backlog > FEW_ENTRIES && h->step->slice_ns > 0 && should_catch_up(h, backlog, pays_now)) {
        const double n_fitting = h->step->slice_ns / fmax(runner_entry_ns(r), 1);
        const double spent_ns = r->tools->spent_ns;
        if (!runner_catch_up(r, h->request, size_max((size_t)n_fitting, (size_t)2 * FEW_ENTRIES))) {
            return false;
        }
        h->step->slice_ns -= r->tools->spent_ns - spent_ns;
        backlog = runner_backlog(r, h->request);
    }
    h->link->is_catching_up &= backlog > FEW_ENTRIES || !h->request->is_decoding;
    return backlog <= FEW_ENTRIES;
}

/* The tokens to probe with; or 0. */
static size_t probe_tokens(const budget_inputs *h) {
    draft_link *link = h->link;
    const double backlog_ns =
        runner_entry_ns(h->runner) * (double)runner_backlog(h->runner, h->request);
    const bool is_promising = link->was_right && could_ever_pay(h);
    const size_t n_tokens = is_promising ? LOAN_TOKENS : 1;
    if (link->credit_ns >= backlog_ns + probe_ns(h) && h->runner->costs.n_times > 0) {
        link->n_loans = 0;
        return n_tokens;
    }
    if (is_promising && link->n_loans < MAX_LOANS) {
        link->n_loans++;
        return n_tokens;
    }
    start_trial(h, backlog_ns);
    const double advance_ns = TRIAL_PROBES_SHARE * tokens_left(h) * plain_ns(h);
    const bool is_first = h->runner->n_judged == 0 && link->n_trial_probes == N_TRIAL_PROBES;
    if (link->n_trial_probes > 0 && (is_first || link->credit_ns + advance_ns >= probe_ns(h))) {
        link->n_trial_probes -= !link->was_right;
        return n_tokens;
    }
    return 0;
}

/* A draft may grow as long as would pay with the drafter at its surest, and ends sooner where
 * its confidence says so. */
static runner_order order_paying(const budget_inputs *h, depth_outlook expected) {
    const step_prices *prices = h->step->prices;
    draft sure;
    acceptance_forecast(&h->runner->acceptance, SPAN_RECENT, h->max_tokens, &sure);
    const double next_chance = sure.confidences[sure.n_tokens - 1];
    const float best_chance = acceptance_best_chance(&h->runner->acceptance);
    for (size_t i = 0; i < sure.n_tokens; i++) {
        sure.confidences[i] = best_chance;
    }
    const size_t depth = size_max(depth_forecast(prices, &sure, h->price).depth, expected.depth);
    const size_t n_rows = size_min(depth * prices->n_sequences, prices->max_drafts);
    const double token_ns =
        (prices->ns[n_rows] - prices->ns[0]) / (double)depth + h->price.token_ns;
    return (runner_order){h->request, depth + (h->request->n_generated % DEEPER_EVERY == 0),
                          (float)fmin(expected.rate * token_ns / next_chance, 1)};
}

/* The order's `max_tokens` is 0 if the drafter rests. */
static runner_order order_for(budget_inputs *h) {
    const step_prices *prices = h->step->prices;
    runner_order order = {.request = h->request};
    const depth_outlook without = depth_forecast(prices, h->request->chosen, (draft_price){0});
    const depth_outlook with = outlook(h, h->request->is_decoding ? SPAN_RECENT : SPAN_USUAL);
    const bool is_in_debt = h->link->credit_ns < -MAX_LOST_STEPS * prices->ns[0];
    const bool pays = !h->is_suspect && !is_in_debt && with.rate > without.rate;
    h->free_rate = without.rate;
    h->link->is_outclassed = without.depth > 0 && !pays;
    if (h->link->is_outclassed && !could_ever_pay(h)) {
        return order;
    }
    if (!follow(h, pays) || !h->request->is_decoding || prices->max_drafts == 0) {
        return order;
    }
    if (pays) {
        order = order_paying(h, with);
    } else {
        order.max_tokens = probe_tokens(h);
    }
    if (order.max_tokens > 0) {
        const size_t n_least = size_max(h->request->min_tokens, h->runner->drafter->min_tokens);
        order.max_tokens = size_min(size_max(order.max_tokens, pays ? n_least : 1), h->max_tokens);
    }
    return order;
}

size_t draft_budget_order(drafter_runner *r, budget_step *step, request_drafts *const *requests,
                          size_t n_requests, runner_order *orders) {
    size_t n_orders = 0;
    bool is_passed_over = false;
    for (size_t i = 0; i < n_requests; i++) {
        request_drafts *request = requests[i];
        if (request->max_tokens == 0 || !runner_wake(r, request)) {
            continue;
        }
        draft_link *link = &request->links[r->index];
        budget_inputs h = {r,
                           step,
                           request,
                           link,
                           runner_price(r, step->prices->n_sequences),
                           size_min(request->max_tokens, r->drafter->max_tokens),
                           .is_suspect = health_is_suspect(&r->health, &link->health)};
        orders[n_orders] = order_for(&h);
        n_orders += orders[n_orders].max_tokens > 0;
        is_passed_over |= request->is_decoding && !link->is_outclassed;
    }
    if (n_orders == 0 && is_passed_over) {
        acceptance_age(&r->acceptance);
    }
    return n_orders;
}

void draft_budget_note_step(drafter_runner *r, double duration_ns) {
    r->savings_ns += SAVINGS_SHARE * duration_ns;
}

void draft_budget_note_request(const drafter_runner *r, request_drafts *request, size_t n_tokens,
                               double plain_ns, double saved_ns) {
    draft_link *link = &request->links[r->index];
    const double most_ns = fmax(link->credit_ns, MAX_SAVED_STEPS * plain_ns);
    /* The first calls may be slow for reasons that will not come again. */
    const bool is_cold = r->n_judged <= N_MEASURING_CALLS && link->claimed.n_tokens > 0;
    const double spent_ns = is_cold ? fmin(link->spent_ns, plain_ns) : link->spent_ns;
    link->credit_ns =
        fmin(link->credit_ns + saved_ns - spent_ns, most_ns) + CREDIT_SHARE * plain_ns;
    link->spent_ns = 0;
    const float weight = fminf((float)n_tokens / OUTCLASSED_MEMORY, 1);
    link->outclassed_share += weight * ((float)link->is_outclassed - link->outclassed_share);
}
