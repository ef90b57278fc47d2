/* budget.c: a drafter that rests must still run now and then, to show whether it has become good.
 *
 * A probe is one short draft. Its time comes out of the request's credit, which is a share of the
 * decoding time and what drafts have lately saved. A probe that was right is followed by another at
 * once, even if that takes the credit below 0.
 *
 * A trial catches up with a whole backlog and makes a few probes. Its time comes out of the
 * drafter's trial credit, which is a share of all time. The first is free, since nothing else can
 * show what a drafter with a long backlog is worth. */
#include "draft/control/budget.h"

#include <math.h>

enum {
    FEW_ENTRIES = 16,    /* that a proposal takes in by itself */
    N_WARM_UP_CALLS = 2, /* which may be slow for reasons that will not come again */
    N_TRIAL_PROBES = 6,  /* not counting those that follow a hit */
    N_FOLLOW_UPS = 3,    /* probes after hits that need no credit, and the tokens of each */
    DEEPER_EVERY = 8,    /* so that the cost of one more token can be measured */
    LATER_TURNS = 4,     /* that a conversation is thought to have, which all use the state */
};

/* Shares of the time. */
static const double PROBE_SHARE = 0.01, TRIAL_SHARE = 0.005;
/* The most that a trial may take, of the longest that the reply can, for a drafter that is new
 * and small, or expected to pay. For any other it is TRIAL_SHARE. */
static const double PROMISING_TRIAL_SHARE = 0.1;
/* In steps: a drafter that takes longer to read one entry is about half as large as the model. */
static const double MAX_ENTRY_STEPS = 0.06;
/* In steps: savings raise the credit only so far, and a drafter that has lost as much rests. */
static const double MAX_CREDIT_STEPS = 4;
/* The acceptance of a drafter at its best. */
static const float BEST_RATE = 0.9f;

/* What decides about one drafter for one request. */
typedef struct {
    drafter_runner *runner;
    budget_step *step;
    request_drafts *request;
    draft_link *link;
    draft_cost cost;
    size_t max_tokens;
    bool is_failing;
    depth_estimate without, with; /* this drafter */
} budget_inputs;

/* For drafts whose every token has this chance. */
static depth_estimate estimate(const budget_inputs *in, float chance) {
    draft likely = {.n_tokens = in->max_tokens};
    for (size_t i = 0; i < likely.n_tokens; i++) {
        likely.confidences[i] = chance;
    }
    return depth_best(in->step->costs, &likely, in->cost);
}

static bool could_pay(const budget_inputs *in) {
    return estimate(in, BEST_RATE).rate > in->without.rate;
}

static double plain_ns(const budget_inputs *in) {
    return in->step->costs->ns[0] / (double)in->step->costs->n_sequences;
}

static double probe_ns(const budget_inputs *in) {
    return in->cost.call_ns + in->cost.token_ns;
}

/* A reply that has already run long is likely to run as long again. */
static double tokens_left(const budget_inputs *in) {
    return fmin((double)ledger_room(in->request->ledger),
                fmax(in->step->reply_tokens, (double)in->request->n_generated));
}

/* What the drafter should save over the rest of the conversation. */
static double saving_ns(const budget_inputs *in) {
    const double gain = in->with.rate * in->step->costs->ns[0];
    const double n_later = in->request->is_later_turn ? LATER_TURNS * in->step->reply_tokens : 0;
    return (tokens_left(in) + n_later) * (1 - 1 / gain) * plain_ns(in);
}

static bool fits_trial(const budget_inputs *in, double backlog_ns) {
    const bool is_small = runner_entry_ns(in->runner) < MAX_ENTRY_STEPS * in->step->costs->ns[0];
    const bool is_promising = in->runner->n_scored == 0 ? is_small : saving_ns(in) > 0;
    return backlog_ns <= (is_promising ? PROMISING_TRIAL_SHARE : TRIAL_SHARE) *
                             (double)ledger_room(in->request->ledger) * plain_ns(in);
}

static bool start_trial(const budget_inputs *in, double backlog_ns) {
    drafter_runner *r = in->runner;
    const bool is_first = r->n_scored == 0 && !in->is_failing;
    const double cost_ns = is_first ? 0 : backlog_ns + N_TRIAL_PROBES * probe_ns(in);
    if (in->link->has_had_trial || cost_ns > r->trial_credit_ns || !fits_trial(in, backlog_ns)) {
        return false;
    }
    r->trial_credit_ns -= cost_ns;
    in->link->has_had_trial = true;
    in->link->n_trial_probes = N_TRIAL_PROBES;
    return true;
}

static bool should_catch_up(const budget_inputs *in, size_t backlog, bool pays) {
    const size_t n_coming = ledger_range_count(ledger_pending(in->request->ledger));
    const double backlog_ns = runner_entry_ns(in->runner) * (double)(backlog + n_coming);
    draft_link *link = in->link;
    /* The first trial began on a rough estimate, and ends if the rest turns out far too long. */
    link->is_catching_up &= in->runner->n_scored > 0 || fits_trial(in, backlog_ns / 2);
    if (link->is_catching_up || (pays && saving_ns(in) > backlog_ns)) {
        return true;
    }
    link->is_catching_up = start_trial(in, backlog_ns);
    if (!link->is_catching_up && link->credit_ns >= backlog_ns + probe_ns(in)) {
        link->credit_ns -= backlog_ns;
        link->is_catching_up = true;
    }
    return link->is_catching_up;
}

/* Returns whether the drafter is near enough for a proposal. */
static bool catch_up(const budget_inputs *in, bool pays) {
    drafter_runner *r = in->runner;
    size_t backlog = runner_backlog(r, in->request);
    if (backlog > FEW_ENTRIES && r->costs.n_times < N_WARM_UP_CALLS && r->n_scored == 0 &&
        !in->is_failing) {
        /* A few entries tell what the whole backlog would take. */
        if (!runner_catch_up(r, in->request, FEW_ENTRIES / 2)) {
            return false;
        }
        backlog = runner_backlog(r, in->request);
    }
    if (backlog > FEW_ENTRIES && in->step->slice_ns > 0 && should_catch_up(in, backlog, pays)) {
        const bool is_timed = r->costs.n_times > N_WARM_UP_CALLS;
        const double n_fitting = !is_timed ? 0 : in->step->slice_ns / fmax(runner_entry_ns(r), 1);
        const double spent_ns = r->tools->spent_ns;
        if (!runner_catch_up(r, in->request,
                             size_max((size_t)n_fitting, (size_t)2 * FEW_ENTRIES))) {
            return false;
        }
        in->step->slice_ns -= r->tools->spent_ns - spent_ns;
        backlog = runner_backlog(r, in->request);
    }
    in->link->is_catching_up &= backlog > FEW_ENTRIES || !in->request->is_decoding;
    return backlog <= FEW_ENTRIES;
}

/* The tokens to probe with; or 0. */
static size_t probe_tokens(const budget_inputs *in) {
    const drafter_runner *r = in->runner;
    draft_link *link = in->link;
    const double backlog_ns = runner_entry_ns(r) * (double)runner_backlog(r, in->request);
    const bool follows_hit = link->was_right && (r->n_scored < N_WARM_UP_CALLS || could_pay(in));
    const size_t n_tokens = follows_hit ? N_FOLLOW_UPS : 1;
    if (link->credit_ns >= backlog_ns + probe_ns(in) && r->costs.n_times > 0) {
        link->n_follow_ups = 0;
        return n_tokens;
    }
    if (follows_hit && link->n_follow_ups < N_FOLLOW_UPS) {
        link->n_follow_ups++;
        return n_tokens;
    }
    start_trial(in, backlog_ns);
    /* A trial's probes may use the credit that the rest of the reply will bring. */
    const double coming_ns = PROBE_SHARE * tokens_left(in) * plain_ns(in);
    const bool is_first = r->n_scored == 0 && link->n_trial_probes == N_TRIAL_PROBES;
    if (link->n_trial_probes > 0 && (is_first || link->credit_ns + coming_ns >= probe_ns(in))) {
        link->n_trial_probes -= !link->was_right;
        return n_tokens;
    }
    return 0;
}

/* A draft may grow as long as would pay with the drafter at its surest, and ends sooner where
 * its confidence says so. */
static runner_order full_order(const budget_inputs *in) {
    const step_costs *costs = in->step->costs;
    const acceptance *a = &in->runner->acceptance;
    const size_t depth = size_max(estimate(in, acceptance_best_chance(a)).depth, in->with.depth);
    const size_t n_rows = size_min(depth * costs->n_sequences, costs->max_drafts);
    const double token_ns = (costs->ns[n_rows] - costs->ns[0]) / (double)depth + in->cost.token_ns;
    const size_t n_least = size_max(in->request->min_tokens, in->runner->drafter->min_tokens);
    const bool goes_deeper = in->request->n_generated % DEEPER_EVERY == 0;
    return (runner_order){in->request, size_max(depth + goes_deeper, n_least),
                          (float)fmin(in->with.rate * token_ns / acceptance_rate(a), 1)};
}

/* The order's `max_tokens` is 0 if the drafter rests. */
static runner_order order_for(const budget_inputs *in) {
    const step_costs *costs = in->step->costs;
    const bool has_lost = in->link->credit_ns < -MAX_CREDIT_STEPS * costs->ns[0];
    const bool pays = !in->is_failing && !has_lost && in->with.rate > in->without.rate;
    const bool is_beaten = in->without.depth > 0 && !pays && !could_pay(in);
    if (is_beaten || !catch_up(in, pays) || !in->request->is_decoding || costs->max_drafts == 0) {
        return (runner_order){0};
    }
    runner_order order = pays ? full_order(in) : (runner_order){in->request, probe_tokens(in), 0};
    order.max_tokens = size_min(order.max_tokens, in->max_tokens);
    return order;
}

size_t draft_budget_order(drafter_runner *r, budget_step *step, request_drafts *const *requests,
                          size_t n_requests, runner_order *orders) {
    size_t n_orders = 0;
    for (size_t i = 0; i < n_requests; i++) {
        request_drafts *request = requests[i];
        if (request->max_tokens == 0 || !runner_begin_step(r, request)) {
            continue;
        }
        draft_link *link = &request->links[r->index];
        budget_inputs in = {
            .runner = r,
            .step = step,
            .request = request,
            .link = link,
            .cost = runner_cost(r, step->costs->n_sequences),
            .max_tokens = size_min(request->max_tokens, r->drafter->max_tokens),
            .is_failing = health_is_failing(&r->health, &link->health),
            .without = depth_best(step->costs, request->chosen, (draft_cost){0}),
        };
        in.with = estimate(&in, acceptance_rate(&r->acceptance));
        orders[n_orders] = order_for(&in);
        n_orders += orders[n_orders].max_tokens > 0;
    }
    if (n_orders == 0) {
        acceptance_decay(&r->acceptance);
    }
    return n_orders;
}

void draft_budget_note_step(drafter_runner *r, double duration_ns) {
    r->trial_credit_ns += TRIAL_SHARE * duration_ns;
}

void draft_budget_note_request(const drafter_runner *r, request_drafts *request, double plain_ns,
                               double saved_ns) {
    draft_link *link = &request->links[r->index];
    const double most_ns = fmax(link->credit_ns, MAX_CREDIT_STEPS * plain_ns);
    const bool is_cold = r->n_scored <= N_WARM_UP_CALLS && link->claimed.n_tokens > 0;
    const double spent_ns = is_cold ? fmin(link->spent_ns, plain_ns) : link->spent_ns;
    link->credit_ns = fmin(link->credit_ns + saved_ns - spent_ns, most_ns) + PROBE_SHARE * plain_ns;
    link->spent_ns = 0;
}
