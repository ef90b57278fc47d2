/* depth.h: how many drafts a step verifies, for the most expected tokens per unit of time.
 * Engine thread only; only creation allocates. */
#pragma once
#include "draft/drafter.h"

typedef struct depth_controller depth_controller;

/* With `is_fixed`, every draft that fits is verified. */
MUST_USE error_code depth_create(size_t max_rows, bool is_fixed, depth_controller **out,
                                 error_info *err);
void depth_destroy(depth_controller *c);

/* Shortens the drafts of a step's sequences, perhaps to nothing. Each sequence takes one row, and
 * one more for each draft; together they get at most `max_rows`. */
void depth_choose(depth_controller *c, draft *drafts, size_t n_sequences, size_t max_rows);

/* Reports a step that did nothing but decode. */
void depth_observe(depth_controller *c, size_t n_rows, uint64_t duration_ns);
/* The next step is not comparable with the last: it has other sequences, or comes much later. */
void depth_interrupt(depth_controller *c);
/* What a step of `n_rows` is thought to take, where one row takes 1. */
double depth_cost(const depth_controller *c, size_t n_rows);
