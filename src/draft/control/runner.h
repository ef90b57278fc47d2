/* runner.h: one drafter as the controller holds it. Every call on the drafter goes through here,
 * where it is timed and checked, and where a fault is dealt with. Engine thread only. */
#pragma once
#include "draft/control/acceptance.h"
#include "draft/control/cost_filter.h"
#include "draft/control/depth.h"
#include "draft/control/request_drafts.h"

/* The draft to make for one request. */
typedef struct {
    request_drafts *request;
    size_t max_tokens;
    float min_chance;
} runner_order;

typedef struct runner_pick runner_pick;

/* What the runners of a controller share. */
typedef struct {
    size_t n_vocab;
    uint64_t (*now_ns)(void *context);
    void *context;
    executor *ex; /* the target's, or NULL */
    logit_row *row;
    draft_job *jobs;    /* [max_sequences] */
    runner_pick *picks; /* [max_sequences] */
    double spent_ns;    /* by the drafters, since it was last cleared */
} runner_tools;

/* Fills in the buffers. After a failure too, they must be freed. */
MUST_USE error_code runner_tools_init(runner_tools *tools, size_t max_sequences, error_info *err);
void runner_tools_free(runner_tools *tools);

typedef struct {
    drafter *drafter;
    size_t index; /* of its link in each request; the list's drafters start at 1 */
    runner_tools *tools;
    acceptance acceptance;
    cost_filter costs;
    drafter_health health;
    uint64_t n_states_freed;
    uint64_t n_scored; /* drafts */
    uint64_t n_drafted, n_accepted;
    float depth;
    size_t n_untimed;       /* calls of `catch_up` in a row */
    double trial_credit_ns; /* see budget.c */
} drafter_runner;

void runner_init(drafter_runner *r, drafter *d, size_t index, runner_tools *tools);

/* Once for each step. False if the drafter skips the request in this one. It may allocate. */
bool runner_begin_step(drafter_runner *r, request_drafts *request);
void runner_leave(drafter_runner *r, request_drafts *request);

size_t runner_backlog(const drafter_runner *r, const request_drafts *request);
/* False if the drafter must skip the request after all. */
bool runner_catch_up(drafter_runner *r, request_drafts *request, size_t max_entries);
/* Fills the requests' links with drafts, which a fault leaves empty. May reorder `orders`. */
void runner_propose(drafter_runner *r, runner_order *orders, size_t n_orders);
/* Learns from the tokens that the step gave the request. */
void runner_score(drafter_runner *r, request_drafts *request);

/* As measured; 0 until the drafter has been timed. */
draft_cost runner_cost(const drafter_runner *r, size_t n_jobs);
double runner_entry_ns(const drafter_runner *r);
