/* health.h: what is done about a drafter's faults, and what the log hears of them.
 *
 * A fault may be one sequence's alone, so each state is rebuilt and rested by itself. The log gets
 * one line when the drafter falls ill and one when it works again. Plain values, which start as
 * {0}. */
#pragma once
#include "base/error.h"
#include "lockstep.h"

/* Of one sequence's state. */
typedef struct {
    unsigned n_faults; /* since it was last well */
    unsigned n_good;   /* proposals since the last fault */
    size_t n_resting_steps;
} state_health;

/* Of the drafter. */
typedef struct {
    ls_health health;
    uint64_t n_faults;
    unsigned n_illnesses;
    size_t n_good; /* proposals since the last fault */
    error_info cause;
} drafter_health;

/* The caller rebuilds the state. */
void health_note_fault(drafter_health *h, state_health *s, const char *name,
                       const error_info *cause);
void health_note_proposal(drafter_health *h, state_health *s, const char *name);
/* Whether a rebuild has failed to help, and no proposal has been good since. */
bool health_is_suspect(const drafter_health *h, const state_health *s);
