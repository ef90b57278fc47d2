/* thrift.c: three ways for a resting drafter to get a turn, each with its own purse.
 *
 *   a probe   one short draft, from the seat's credit: a share of its time, and what drafts saved
 *   a loan    the next probe at once, after one that was right; the credit repays it
 *   a trial   a whole backlog and a few probes, from the lane's savings. The first is free, since
 *             nothing else can show what a drafter with a long backlog is worth. */
#include "draft/thrift.h"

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

/* One seat before one lane. */
typedef struct {
    lane *lane;
    thrift_step *step;
    draft_seat *seat;
    draft_link *link;
    draft_price price;
    size_t max_tokens;
    double free_rate; /* without this drafter */
    bool is_suspect;
} hearing;

static depth_outlook outlook(const hearing *h, hit_span span) {
    draft likely;
    calibration_forecast(&h->lane->calibration, span, h->max_tokens, &likely);
    return depth_forecast(h->step->prices, &likely, h->price);
}

static bool could_ever_pay(const hearing *h) {
    draft best = {.n_tokens = h->max_tokens};
    for (size_t i = 0; i < best.n_tokens; i++) {
        best.confidences[i] = BEST_CHANCE;
    }
    /* A first call is slow, and says little. */
    const bool is_known = h->lane->n_judged >= N_MEASURING_CALLS || h->link->is_outclassed;
    return !is_known || depth_forecast(h->step->prices, &best, h->price).rate > h->free_rate;
}

static double plain_ns(const hearing *h) {
    return h->step->prices->ns[0] / (double)h->step->prices->n_sequences;
}

/* A reply that has already run long is likely to run as long again. */
static double tokens_left(const hearing *h) {
    return fmin((double)ledger_room(h->seat->ledger),
                fmax(h->step->reply_tokens, (double)h->seat->n_generated));
}

/* What the drafter usually saves over the rest of the conversation, less the cost of following it
 * where a free drafter does better. */
static double saving_ns(const hearing *h) {
    const double gain = outlook(h, SPAN_USUAL).rate * h->step->prices->ns[0];
    const double outclassed = h->link->outclassed_share;
    const double n_later = h->seat->is_later_turn ? LATER_TURNS * h->step->reply_tokens : 0;
    return (tokens_left(h) + n_later) * ((1 - outclassed) * (1 - GAIN_MARGIN / gain) * plain_ns(h) -
                                         outclassed * lane_entry_ns(h->lane));
}

static double probe_ns(const hearing *h) {
    return h->price.call_ns + h->price.token_ns;
}

static bool start_trial(const hearing *h, double backlog_ns) {
    lane *l = h->lane;
    const bool is_first = l->n_judged == 0 && !h->is_suspect;
    const double cost_ns = is_first ? 0 : backlog_ns + N_TRIAL_PROBES * probe_ns(h);
    if (h->link->has_had_trial || cost_ns > l->savings_ns) {
        return false;
    }
    const double share = l->n_judged == 0 || saving_ns(h) > 0 ? HOPEFUL_TRIAL_SHARE : TRIAL_SHARE;
    if (backlog_ns > share * (double)ledger_room(h->seat->ledger) * plain_ns(h)) {
        return false;
    }
    l->savings_ns -= cost_ns;
    h->link->has_had_trial = true;
    h->link->n_trial_probes = N_TRIAL_PROBES;
    return true;
}

static bool should_catch_up(const hearing *h, size_t backlog, bool pays_now) {
    const size_t n_coming = ledger_range_count(ledger_pending(h->seat->ledger));
    const double backlog_ns = lane_entry_ns(h->lane) * (double)(backlog + n_coming);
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

/* Returns whether the seat is near enough for a proposal. */
static bool follow(const hearing *h, bool pays_now) {
    lane *l = h->lane;
    size_t backlog = lane_backlog(l, h->seat);
    if (backlog > FEW_ENTRIES && l->costs.n_times < N_MEASURING_CALLS && l->n_judged == 0 &&
        !h->is_suspect) {
        if (!lane_catch_up(l, h->seat, MEASURED_ENTRIES)) {
            return false;
        }
        backlog = lane_backlog(l, h->seat);
    }
    if (backlog > FEW_ENTRIES && h->step->slice_ns > 0 && should_catch_up(h, backlog, pays_now)) {
        const double n_fitting = h->step->slice_ns / fmax(lane_entry_ns(l), 1);
        const double spent_ns = l->tools->spent_ns;
        if (!lane_catch_up(l, h->seat, size_max((size_t)n_fitting, (size_t)2 * FEW_ENTRIES))) {
            return false;
        }
        h->step->slice_ns -= l->tools->spent_ns - spent_ns;
        backlog = lane_backlog(l, h->seat);
    }
    h->link->is_catching_up &= backlog > FEW_ENTRIES || !h->seat->is_decoding;
    return backlog <= FEW_ENTRIES;
}

/* The tokens to probe with; or 0. */
static size_t probe_tokens(const hearing *h) {
    draft_link *link = h->link;
    const double backlog_ns = lane_entry_ns(h->lane) * (double)lane_backlog(h->lane, h->seat);
    const bool is_promising = link->was_right && could_ever_pay(h);
    const size_t n_tokens = is_promising ? LOAN_TOKENS : 1;
    if (link->credit_ns >= backlog_ns + probe_ns(h) && h->lane->costs.n_times > 0) {
        link->n_loans = 0;
        return n_tokens;
    }
    if (is_promising && link->n_loans < MAX_LOANS) {
        link->n_loans++;
        return n_tokens;
    }
    start_trial(h, backlog_ns);
    const double advance_ns = TRIAL_PROBES_SHARE * tokens_left(h) * plain_ns(h);
    const bool is_first = h->lane->n_judged == 0 && link->n_trial_probes == N_TRIAL_PROBES;
    if (link->n_trial_probes > 0 && (is_first || link->credit_ns + advance_ns >= probe_ns(h))) {
        link->n_trial_probes -= !link->was_right;
        return n_tokens;
    }
    return 0;
}

/* A draft may grow as long as would pay with the drafter at its surest, and ends sooner where
 * its confidence says so. */
static lane_order order_paying(const hearing *h, depth_outlook expected) {
    const step_prices *prices = h->step->prices;
    draft sure;
    calibration_forecast(&h->lane->calibration, SPAN_RECENT, h->max_tokens, &sure);
    const double next_chance = sure.confidences[sure.n_tokens - 1];
    const float best_chance = calibration_best_chance(&h->lane->calibration);
    for (size_t i = 0; i < sure.n_tokens; i++) {
        sure.confidences[i] = best_chance;
    }
    const size_t depth = size_max(depth_forecast(prices, &sure, h->price).depth, expected.depth);
    const size_t n_rows = size_min(depth * prices->n_sequences, prices->max_drafts);
    const double token_ns =
        (prices->ns[n_rows] - prices->ns[0]) / (double)depth + h->price.token_ns;
    return (lane_order){h->seat, depth + (h->seat->n_generated % DEEPER_EVERY == 0),
                        (float)fmin(expected.rate * token_ns / next_chance, 1)};
}

/* The order's `max_tokens` is 0 if the drafter rests. */
static lane_order hear(hearing *h) {
    const step_prices *prices = h->step->prices;
    lane_order order = {.seat = h->seat};
    const depth_outlook without = depth_forecast(prices, h->seat->chosen, (draft_price){0});
    const depth_outlook with = outlook(h, h->seat->is_decoding ? SPAN_RECENT : SPAN_USUAL);
    const bool is_in_debt = h->link->credit_ns < -MAX_LOST_STEPS * prices->ns[0];
    const bool pays = !h->is_suspect && !is_in_debt && with.rate > without.rate;
    h->free_rate = without.rate;
    h->link->is_outclassed = without.depth > 0 && !pays;
    if (h->link->is_outclassed && !could_ever_pay(h)) {
        return order;
    }
    if (!follow(h, pays) || !h->seat->is_decoding || prices->max_drafts == 0) {
        return order;
    }
    if (pays) {
        order = order_paying(h, with);
    } else {
        order.max_tokens = probe_tokens(h);
    }
    if (order.max_tokens > 0) {
        const size_t n_least = size_max(h->seat->min_tokens, h->lane->drafter->min_tokens);
        order.max_tokens = size_min(size_max(order.max_tokens, pays ? n_least : 1), h->max_tokens);
    }
    return order;
}

size_t thrift_order(lane *l, thrift_step *step, draft_seat *const *seats, size_t n_seats,
                    lane_order *orders) {
    size_t n_orders = 0;
    bool is_passed_over = false;
    for (size_t i = 0; i < n_seats; i++) {
        draft_seat *seat = seats[i];
        if (seat->max_tokens == 0 || !lane_wake(l, seat)) {
            continue;
        }
        draft_link *link = &seat->links[l->index];
        hearing h = {l,
                     step,
                     seat,
                     link,
                     lane_price(l, step->prices->n_sequences),
                     size_min(seat->max_tokens, l->drafter->max_tokens),
                     .is_suspect = health_is_suspect(&l->health, &link->health)};
        orders[n_orders] = hear(&h);
        n_orders += orders[n_orders].max_tokens > 0;
        is_passed_over |= seat->is_decoding && !link->is_outclassed;
    }
    if (n_orders == 0 && is_passed_over) {
        calibration_age(&l->calibration);
    }
    return n_orders;
}

void thrift_note_step(lane *l, double duration_ns) {
    l->savings_ns += SAVINGS_SHARE * duration_ns;
}

void thrift_note_seat(const lane *l, draft_seat *seat, size_t n_tokens, double plain_ns,
                      double saved_ns) {
    draft_link *link = &seat->links[l->index];
    const double most_ns = fmax(link->credit_ns, MAX_SAVED_STEPS * plain_ns);
    /* The first calls may be slow for reasons that will not come again. */
    const bool is_cold = l->n_judged <= N_MEASURING_CALLS && link->claimed.n_tokens > 0;
    const double spent_ns = is_cold ? fmin(link->spent_ns, plain_ns) : link->spent_ns;
    link->credit_ns =
        fmin(link->credit_ns + saved_ns - spent_ns, most_ns) + CREDIT_SHARE * plain_ns;
    link->spent_ns = 0;
    const float weight = fminf((float)n_tokens / OUTCLASSED_MEMORY, 1);
    link->outclassed_share += weight * ((float)link->is_outclassed - link->outclassed_share);
}
