/* oracle.h: holds the engine to the rules of docs/reference/cache.md and docs/internals/engine.md
 * about work: what a request must reuse, and when it may wait. A broken rule aborts, saying which.
 *
 * Each rule is checked only where its premise certainly holds, by bounds that know nothing of the
 * tree's nodes or the scheduler's marks. */
#pragma once
#include "sim/request.h"

typedef struct oracle oracle;

typedef struct {
    size_t n_promised_tokens; /* that requests had to reuse, and did */
    size_t n_forecast_steps;
    size_t n_excused_waits; /* steps that a request sat out, for a stated reason */
} oracle_tally;

/* It watches the machine's steps from then on. Destroy it after the last one. */
oracle *oracle_create(machine *m);
oracle_tally oracle_destroy(oracle *o);

void oracle_note_submit(oracle *o, const sim_request *c);
/* Its user is done with it, whether or not it has ended. */
void oracle_note_end(oracle *o, const sim_request *c);
void oracle_note_forecast(oracle *o, const ls_forecast *forecast);
/* A fault or a slot's command may have cost any state that is cached or being computed. */
void oracle_note_loss(oracle *o);
void oracle_note_step(oracle *o, bool has_worked);
