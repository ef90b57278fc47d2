/* scheduler.h: which requests have a sequence, and who gives way when memory runs short.
 *
 * A request waits, runs, and may be paused: its state goes to the prefix tree, and it waits again.
 * The oldest running request that is being read is never paused, so all of them finish.
 * Engine thread only. */
#pragma once
#include "cache/tree/prefix_tree.h"
#include "draft/control/control.h"
#include "engine/image_rows.h"
#include "engine/slot_table.h"

typedef struct {
    executor *ex;
    draft_control *drafting;
    prefix_tree *tree;
    tiers *tiers; /* or NULL */
    image_rows *images;
    slot_table slots;
    request_list waiting; /* in order of arrival; the paused go first */
    request_list running; /* by rank: oldest first */
    uint64_t n_ranks;
    /* precompute.h */
    request_list forecasts;      /* newest first */
    ls_request *active_forecast; /* the one that has a sequence; or NULL */
    uint64_t n_arrivals;         /* of requests */
} scheduler;

/* Ends the requests that have finished, failed or been cancelled, and caches their state. One
 * whose context must be shifted waits again, with its new ledger. */
void scheduler_retire(scheduler *s);
void scheduler_admit(scheduler *s, uint64_t now_ns);

/* Pauses a request that is held back, or else the youngest. False if none is running. */
bool scheduler_make_way(scheduler *s);

/* Makes room for a running request to grow by `rows`. It evicts, then pauses requests that are held
 * back or younger, so reserve for the oldest first. False if `r` was itself paused, or failed. */
bool scheduler_reserve(scheduler *s, ls_request *r, ledger_range rows);
