/* control.c: a step's drafting. The free drafters propose, a learned one does if it may beat them,
 * each request keeps its best draft, and the likeliest tokens of all get the rows that pay. */
#include "draft/control/control.h"

#include <math.h>
#include <stdio.h>

#include "base/mem.h"
#include "base/os.h"
#include "draft/control/budget.h"
#include "draft/forced.h"

/* Catching up may hold a step back this long, or this many decode steps if that is more. */
static const double SLICE_NS = 1e8, SLICE_STEPS = 3;
static const double FIRST_REPLY_TOKENS = 256, REPLY_RATE = 0.2;
static const float DEPTH_RATE = 1.0f / 32;
/* If more steps than this are cold in a row, that is what steps cost. */
enum { MAX_IGNORED_STEPS = 4 };
static const draft NO_DRAFT = {0};

struct draft_control {
    draft_control_options options;
    runner_tools tools;
    drafter forced;
    drafter_runner runners[LS_MAX_DRAFTERS]; /* the forced one, then the list */
    size_t n_runners;
    step_times *times;
    depth_explorer explorer;
    double reply_tokens;
    double last_step_ns;
    size_t n_cold_steps; /* in a row */

    /* Of the step in hand. */
    step_costs costs;
    bool is_cold;
    runner_order *orders; /* [max_sequences] */
    depth_offer *offers;  /* [max_sequences] */

    os_monitor *monitor; /* guards the rest */
    ls_drafter_info published[LS_MAX_DRAFTERS];
};

static void publish(draft_control *c) {
    os_monitor_lock(c->monitor);
    for (size_t i = 0; i < c->n_runners; i++) {
        const drafter_runner *r = &c->runners[i];
        ls_drafter_info *info = &c->published[i];
        if (info->n_faults != r->health.n_faults) {
            snprintf(info->cause, sizeof info->cause, "%.*s", (int)sizeof info->cause - 1,
                     r->health.cause.message);
        }
        info->name = r->drafter->name;
        info->health = r->health.health;
        info->n_drafted = r->n_drafted;
        info->n_accepted = r->n_accepted;
        info->n_faults = r->health.n_faults;
        info->depth = r->depth;
    }
    os_monitor_unlock(c->monitor);
}

void draft_control_forget(draft_control *c, ledger_scope scope) {
    for (size_t i = 0; i < c->options.drafters.count; i++) {
        drafter *d = c->options.drafters.items[i];
        if (d->verbs->forget != NULL) {
            d->verbs->forget(d, scope);
        }
    }
}

size_t draft_control_describe(draft_control *c, ls_drafter_info *out) {
    size_t n = 0;
    os_monitor_lock(c->monitor);
    for (size_t i = 1; i < c->n_runners; i++) {
        out[n++] = c->published[i];
    }
    if (c->published[0].n_drafted > 0) {
        out[n++] = c->published[0];
    }
    os_monitor_unlock(c->monitor);
    return n;
}

static error_code create_parts(draft_control *c, const draft_control_options *o, error_info *err) {
    _Static_assert(1 + MAX_DRAFTERS == LS_MAX_DRAFTERS, "a runner for each, and the forced one");
    c->options = *o;
    c->options.max_drafts = size_min(o->max_drafts, DRAFT_MAX_TOKENS);
    c->tools = (runner_tools){
        .n_vocab = o->n_vocab, .now_ns = o->now_ns, .context = o->context, .ex = o->ex};
    c->forced = forced_drafter();
    c->reply_tokens = FIRST_REPLY_TOKENS;
    c->n_runners = 1 + o->drafters.count;
    for (size_t i = 0; i < c->n_runners; i++) {
        runner_init(&c->runners[i], i == 0 ? &c->forced : o->drafters.items[i - 1], i, &c->tools);
    }
    TRY(runner_tools_init(&c->tools, o->max_sequences, err));
    TRY(step_times_create(c->options.max_drafts, &c->times, err));
    c->orders = mem_alloc(o->max_sequences, sizeof *c->orders);
    c->offers = mem_alloc(o->max_sequences, sizeof *c->offers);
    c->monitor = os_monitor_create();
    return c->orders != NULL && c->offers != NULL && c->monitor != NULL ? ERROR_NONE
                                                                        : error_memory(err);
}

error_code draft_control_create(const draft_control_options *options, draft_control **out,
                                error_info *err) {
    draft_control *c = mem_alloc(1, sizeof *c);
    const error_code code = c != NULL ? create_parts(c, options, err) : error_memory(err);
    if (code != ERROR_NONE) {
        draft_control_destroy(c);
        return code;
    }
    publish(c);
    *out = c;
    return ERROR_NONE;
}

void draft_control_destroy(draft_control *c) {
    if (c != NULL) {
        runner_tools_free(&c->tools);
        step_times_destroy(c->times);
        mem_free(c->orders);
        mem_free(c->offers);
        os_monitor_destroy(c->monitor);
        mem_free(c);
    }
}

/* Returns the number of requests that are decoding. */
static size_t open_step(draft_control *c, request_drafts *const *requests, size_t n_requests,
                        size_t max_drafts) {
    size_t n_decoding = 0;
    size_t n_entries = 0;
    for (size_t i = 0; i < n_requests; i++) {
        request_drafts *request = requests[i];
        request->chosen = &NO_DRAFT;
        request->n_drafts = 0;
        request->n_entries = ledger_count(request->ledger);
        request->max_tokens = size_min(request->max_tokens, max_drafts);
        for (size_t k = 0; k < c->n_runners; k++) {
            request->links[k].claimed.n_tokens = request->links[k].offered.n_tokens = 0;
        }
        n_decoding += request->is_decoding;
        n_entries += request->n_entries;
    }
    c->tools.spent_ns = 0;
    c->costs.has_few_shapes = c->options.ex != NULL && c->options.ex->keeps_graphs;
    step_times_select(c->times, n_requests, n_entries / size_max(n_requests, 1));
    step_times_predict(c->times, max_drafts, &c->costs);
    return n_decoding;
}

static size_t order_in_full(draft_control *c, drafter_runner *r, request_drafts *const *requests,
                            size_t n_requests) {
    size_t n_orders = 0;
    for (size_t i = 0; i < n_requests; i++) {
        request_drafts *request = requests[i];
        if (request->max_tokens == 0 || !runner_begin_step(r, request)) {
            continue;
        }
        const bool is_behind =
            !request->is_decoding || runner_backlog(r, request) > 1 + request->max_tokens;
        if ((!is_behind || runner_catch_up(r, request, SIZE_MAX)) && request->is_decoding) {
            c->orders[n_orders++] =
                (runner_order){request, size_min(request->max_tokens, r->drafter->max_tokens), 0};
        }
    }
    return n_orders;
}

static void keep_better(const draft_control *c, request_drafts *request, size_t index) {
    draft *other = &request->links[index].offered;
    bool is_better = other->n_tokens > 0;
    if (is_better && request->chosen->n_tokens > 0 && !c->options.is_fixed) {
        is_better = depth_best(&c->costs, other, (draft_cost){0}).rate >
                    depth_best(&c->costs, request->chosen, (draft_cost){0}).rate;
    }
    if (is_better) {
        request->chosen = other;
        request->chosen_link = index;
    }
}

static void choose_depths(draft_control *c, request_drafts *const *requests, size_t n_requests,
                          size_t max_drafts, double own_ns) {
    for (size_t i = 0; i < n_requests; i++) {
        c->offers[i].draft = requests[i]->chosen;
    }
    depth_ranking ranking;
    depth_rank(c->offers, n_requests, c->options.is_fixed ? max_drafts : c->costs.max_drafts,
               &ranking);
    if (!c->options.is_fixed) {
        depth_take(&ranking, depth_choose(&c->explorer, c->times, &c->costs, &ranking, own_ns));
    }
    for (size_t i = 0; i < n_requests; i++) {
        requests[i]->n_drafts = c->offers[i].n_taken;
        requests[i]->drafter = c->runners[requests[i]->chosen_link].drafter->name;
    }
}

void draft_control_propose(draft_control *c, request_drafts *const *requests, size_t n_requests,
                           size_t max_drafts) {
    if (n_requests == 0) {
        return;
    }
    max_drafts = size_min(max_drafts, c->options.max_drafts);
    const size_t n_decoding = open_step(c, requests, n_requests, max_drafts);
    /* With no stream to keep smooth, a drafter may take as long as the prompt's step did. */
    const double steps_ns = n_decoding > 0 ? SLICE_STEPS * c->costs.ns[0] : c->last_step_ns;
    budget_step step = {&c->costs, c->reply_tokens, fmax(SLICE_NS, steps_ns)};
    double own_ns = 0;
    for (drafter_runner *r = c->runners; r < c->runners + c->n_runners; r++) {
        const size_t n_orders = r->drafter->is_free || c->options.is_fixed
                                    ? order_in_full(c, r, requests, n_requests)
                                    : draft_budget_order(r, &step, requests, n_requests, c->orders);
        const double spent_ns = c->tools.spent_ns;
        runner_propose(r, c->orders, n_orders);
        own_ns += c->tools.spent_ns - spent_ns;
        for (size_t i = 0; i < n_requests; i++) {
            keep_better(c, requests[i], r->index);
        }
    }
    choose_depths(c, requests, n_requests, max_drafts, own_ns);
    publish(c);
}

/* `n_drafts` are those of the whole step. */
static void record_step(draft_control *c, request_drafts *request, size_t n_requests,
                        size_t n_drafts) {
    const size_t n_tokens = ledger_count(request->ledger) - request->n_entries;
    const size_t n_accepted = ledger_common_count(
        request->chosen->tokens, ledger_entries(request->ledger) + request->n_entries,
        size_min(request->n_drafts, n_tokens));
    const double *ns = c->costs.ns;
    const double plain_ns = ns[0] / (double)n_requests;
    const double row_ns = n_drafts > 0 ? (ns[n_drafts] - ns[0]) / (double)n_drafts : 0;
    for (drafter_runner *r = c->runners; r < c->runners + c->n_runners; r++) {
        const size_t n_own = r->index == request->chosen_link ? request->n_drafts : 0;
        const size_t n_own_accepted = n_own > 0 ? n_accepted : 0;
        r->n_drafted += n_own;
        r->n_accepted += n_own_accepted;
        r->depth += DEPTH_RATE * ((float)n_own - r->depth);
        r->depth = r->depth < 1e-3f ? 0 : r->depth;
        runner_score(r, request);
        draft_budget_note_request(r, request, plain_ns,
                                  (double)n_own_accepted * plain_ns - (double)n_own * row_ns);
    }
    request->plain_ns += (double)n_tokens * ns[0];
    request->spent_ns += ns[n_drafts] + c->tools.spent_ns;
    request->n_generated += n_tokens;
    /* At a fixed depth, no plain step is timed. */
    request->gain = c->options.is_fixed ? 0 : (float)(request->plain_ns / request->spent_ns);
}

void draft_control_note_cold_step(draft_control *c) {
    c->is_cold = true;
}

/* A depth that is tried is also a new shape, so its first times would count against it. */
static bool ignores_time(draft_control *c) {
    c->n_cold_steps = c->is_cold ? c->n_cold_steps + 1 : 0;
    c->is_cold = false;
    return c->n_cold_steps > 0 && c->n_cold_steps <= MAX_IGNORED_STEPS && c->costs.max_drafts > 0;
}

void draft_control_observe(draft_control *c, request_drafts *const *requests, size_t n_requests,
                           size_t n_rows, uint64_t duration_ns) {
    size_t n_decoding = 0;
    size_t n_drafts = 0;
    for (size_t i = 0; i < n_requests; i++) {
        n_decoding += requests[i]->is_decoding;
        n_drafts += requests[i]->n_drafts;
    }
    const bool is_ignored = ignores_time(c);
    if (n_decoding == c->costs.n_sequences) {
        if (!is_ignored) {
            step_times_observe(c->times, n_drafts, duration_ns);
        }
        step_times_predict(c->times, n_drafts, &c->costs);
    } else {
        step_times_observe_prompt(c->times, n_rows, duration_ns);
    }
    c->last_step_ns = (double)duration_ns;
    for (drafter_runner *r = c->runners; r < c->runners + c->n_runners; r++) {
        draft_budget_note_step(r, (double)duration_ns);
    }
    for (size_t i = 0; i < n_requests; i++) {
        if (requests[i]->is_decoding) {
            record_step(c, requests[i], n_requests, n_drafts);
        }
    }
    publish(c);
}

void draft_control_leave(draft_control *c, request_drafts *request, bool is_over) {
    for (drafter_runner *r = c->runners; r < c->runners + c->n_runners; r++) {
        runner_leave(r, request);
    }
    if (is_over && request->spent_ns > 0) {
        c->reply_tokens += REPLY_RATE * ((double)request->n_generated - c->reply_tokens);
    }
}
