/* budget.h: when a learned drafter is worth running, and worth catching up with a request.
 *
 * It runs when its acceptance and its cost say that it will beat the request's best free draft.
 * Otherwise it rests, and gets only a small share of the time. Engine thread only. */
#pragma once
#include "draft/control/runner.h"

/* One step's facts. */
typedef struct {
    const step_costs *costs;
    double reply_tokens; /* the usual length of a reply */
    double slice_ns;     /* that catching up may still take */
} budget_step;

/* Catches the drafter up as far as that pays, and returns how many orders it wrote. Each request's
 * `chosen` is the best free draft. */
size_t draft_budget_order(drafter_runner *r, budget_step *step, request_drafts *const *requests,
                          size_t n_requests, runner_order *orders);

/* Any step took this long. */
void draft_budget_note_step(drafter_runner *r, double duration_ns);
/* A request's share of a decode step without drafts takes `plain_ns`. In this step, the drafter's
 * tokens saved it `saved_ns`, which may be less than 0. */
void draft_budget_note_request(const drafter_runner *r, request_drafts *request, double plain_ns,
                               double saved_ns);
