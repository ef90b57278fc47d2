/* lane.h: one drafter as the controller holds it. Every call on the drafter goes through here,
 * where it is timed and checked, and where a fault is dealt with. Engine thread only. */
#pragma once
#include "draft/calibration.h"
#include "draft/cost_filter.h"
#include "draft/depth.h"
#include "draft/seat.h"

/* A seat's wish for a draft. */
typedef struct {
    draft_seat *seat;
    size_t max_tokens;
    float min_chance;
} lane_order;

typedef struct lane_pick lane_pick;

/* What the lanes of a controller share. */
typedef struct {
    size_t n_vocab;
    uint64_t (*now_ns)(void *context);
    void *context;
    logit_row *row;
    draft_job *jobs;  /* [max_sequences] */
    lane_pick *picks; /* [max_sequences] */
    double spent_ns;  /* by the drafters, since it was last cleared */
} lane_tools;

/* Fills in the buffers. After a failure too, they must be freed. */
MUST_USE error_code lane_tools_init(lane_tools *tools, size_t max_sequences, error_info *err);
void lane_tools_free(lane_tools *tools);

typedef struct {
    drafter *drafter;
    size_t index; /* of its link in each seat; the list's drafters start at 1 */
    lane_tools *tools;
    calibration calibration;
    cost_filter costs;
    drafter_health health;
    uint64_t n_departures;
    uint64_t n_judged; /* drafts */
    uint64_t n_drafted, n_accepted;
    float depth;
    double savings_ns; /* the thrift's */
} lane;

void lane_init(lane *l, drafter *d, size_t index, lane_tools *tools);

/* Call it once for each step. False if the seat sits this one out. It may allocate. */
bool lane_wake(lane *l, draft_seat *seat);
void lane_leave(lane *l, draft_seat *seat);

size_t lane_backlog(const lane *l, const draft_seat *seat);
/* False if the seat must sit out after all. */
bool lane_catch_up(lane *l, draft_seat *seat, size_t max_entries);
/* Fills the seats' links with drafts, which a fault leaves empty. May reorder `orders`. */
void lane_propose(lane *l, lane_order *orders, size_t n_orders);
/* Learns from the tokens that the step gave the seat. */
void lane_judge(lane *l, draft_seat *seat);

/* As learned; 0 until the drafter has been timed. */
draft_price lane_price(const lane *l, size_t n_jobs);
double lane_entry_ns(const lane *l);
