/* step_times.h: what a decode step takes, by its drafts, its sequences and their length.
 * Engine thread only; only creation allocates. */
#pragma once
#include "draft/drafter.h"

typedef struct step_times step_times;

/* For one set of sequences. */
typedef struct {
    size_t n_sequences;
    bool has_few_shapes; /* a step keeps to the usual numbers of rows, whose graphs are at hand */
    size_t max_drafts;   /* over all of them */
    double ns[DRAFT_MAX_TOKENS + 1]; /* by the number of drafts, up to `max_drafts`; rising */
} step_costs;

/* No step has more than `max_drafts`. */
MUST_USE error_code step_times_create(size_t max_drafts, step_times **out, error_info *err);
void step_times_destroy(step_times *t);

/* Turns to steps of this many sequences, of this mean length. The calls below are about those. */
void step_times_select(step_times *t, size_t n_sequences, size_t n_entries);
/* It allows no drafts while a plain step must be timed, and fewer after a slow step. Before the
 * first plain step, its time is a guess from prompts. */
void step_times_predict(const step_times *t, size_t max_drafts, step_costs *out);
/* The standard deviation of the time with `n_drafts` over that with `n_others`, relatively. */
double step_times_stddev(const step_times *t, size_t n_drafts, size_t n_others);

void step_times_observe(step_times *t, size_t n_drafts, uint64_t duration_ns);
/* A step that was not all decoding. */
void step_times_observe_prompt(step_times *t, size_t n_rows, uint64_t duration_ns);
