/* budget.h: when a drafter that takes time is worth running, and worth catching up.
 *
 * It runs when its record says that it will beat what the request has for free. Otherwise it rests,
 * and is only probed, out of a small share of the time. Engine thread only. */
#pragma once
#include "draft/control/runner.h"

/* One step's facts. */
typedef struct {
    const step_prices *prices;
    double reply_tokens; /* the usual length of a reply */
    double slice_ns;     /* that catching up may still take */
} budget_step;

/* Catches the requests up as far as that pays, and returns how many orders it wrote. Each request's
 * `chosen` is the best free draft. */
size_t draft_budget_order(drafter_runner *r, budget_step *step, request_drafts *const *requests,
                          size_t n_requests, runner_order *orders);

/* Any step took this long. */
void draft_budget_note_step(drafter_runner *r, double duration_ns);
/* A decoding request got `n_tokens` in its share of a step, which without drafts takes `plain_ns`.
 * This drafter's tokens saved it `saved_ns`, which may be less than 0. */
void draft_budget_note_request(const drafter_runner *r, request_drafts *request, size_t n_tokens,
                               double plain_ns, double saved_ns);
