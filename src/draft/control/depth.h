/* depth.h: how many drafts a step verifies, for the most expected tokens per unit of time.
 * Nothing here allocates. */
#pragma once
#include "draft/control/step_times.h"

/* What making a draft takes, where it is still to be made. */
typedef struct {
    double call_ns, token_ns;
} draft_cost;

typedef struct {
    size_t depth;
    double rate; /* of one sequence, in tokens for each nanosecond */
} depth_estimate;

/* 1, 2, 3, 4, 6, 8, 12, 16, 24 and so on. */
bool depth_is_usual_rows(size_t n_rows);

/* The best depth for a draft, if each of the step's sequences had one like it. */
depth_estimate depth_best(const step_costs *costs, const draft *d, draft_cost cost);

/* One sequence's part in a step's choice. */
typedef struct {
    const draft *draft;
    size_t n_taken;
    double reach; /* the chance that all those are accepted */
} depth_offer;

/* A step's drafts, likeliest first. */
typedef struct {
    size_t n_drafts;
    depth_offer *takers[DRAFT_MAX_TOKENS];
    double tokens[DRAFT_MAX_TOKENS + 1]; /* that the step is expected to give, by its drafts */
} depth_ranking;

void depth_rank(depth_offer *offers, size_t n_offers, size_t max_drafts, depth_ranking *out);
/* Sets each offer's `n_taken`. */
void depth_take(const depth_ranking *ranking, size_t n_drafts);

/* What trying other depths has cost. Starts as {0}. */
typedef struct {
    double credit; /* in steps */
    size_t n_turns;
    bool has_just_explored;
} depth_explorer;

/* The best number of drafts for a step whose drafters took `own_ns`. While another number may be
 * better for all that is known, it is tried now and then. */
size_t depth_choose(depth_explorer *e, const step_times *times, const step_costs *costs,
                    const depth_ranking *ranking, double own_ns);
