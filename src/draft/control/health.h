/* health.h: what is done about a drafter's faults, and what is logged.
 *
 * A fault may be one sequence's alone, so each state is rebuilt and paused by itself. The log gets
 * one line when the drafter starts to fail and one when it works again. Plain values, which start
 * as {0}. */
#pragma once
#include "base/error.h"
#include "lockstep.h"

/* Of one sequence's state. */
typedef struct {
    unsigned n_faults; /* since it last worked */
    unsigned n_good;   /* proposals since the last fault */
    size_t n_paused_steps;
} state_health;

/* Of the drafter. */
typedef struct {
    ls_health health;
    uint64_t n_faults;
    unsigned n_episodes; /* of faults, each with its two lines in the log */
    size_t n_good;       /* proposals since the last fault */
    error_info cause;
} drafter_health;

/* The caller rebuilds the state. */
void health_note_fault(drafter_health *h, state_health *s, const char *name,
                       const error_info *cause);
void health_note_proposal(drafter_health *h, state_health *s, const char *name);
/* Whether a rebuild has failed to help, and no proposal has been good since. */
bool health_is_failing(const drafter_health *h, const state_health *s);
