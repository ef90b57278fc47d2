/* live.h: the state of a running engine, for metrics and the live view. Any thread. */
#pragma once
#include "cache/tree/outline.h"
#include "engine/activity.h"

enum { LIVE_MAX_RUNNING = 32, LIVE_USES = 8 };

typedef struct {
    const char *name; /* "weights" */
    uint64_t used_bytes;
    uint64_t max_bytes; /* 0 where it does not grow, or the limit is not known */
} live_use;

/* Requests and the tree are those of one scope; `activity` and `memory` are of all. */
typedef struct {
    ledger_scope scope;
    uint64_t now_ns; /* of the engine's clock */
    activity_record activity;
    live_use memory[LIVE_USES];
    size_t n_all_running, n_all_waiting; /* in all scopes */
    size_t n_running, n_waiting;
    size_t n_forecasts;                 /* that are due, and not yet computed */
    ls_usage running[LIVE_MAX_RUNNING]; /* the oldest */
    prefix_outline tree;
} live_state;

/* Waits for the step in progress, and has the engine's thread do nothing but copy. The state lives
 * in `mem`; NULL if that runs out. */
const live_state *live_read(ls_engine *engine, ledger_scope scope, size_t max_branches, arena *mem);
/* Fails, with the cause, if the engine cannot run requests. It waits for no step. */
MUST_USE error_code live_check(ls_engine *engine, error_info *err);
