/* choose.h: the blocks of the cache that each row will attend to. */
#pragma once
#include "exec/cpu/workspace.h"

/* Rows whose scores of all blocks are held at once. */
enum { CHOOSE_ROWS = 64 };

/* A row's blocks are in rising order. */
void choose_run(const workspace *ws, size_t op_index);
/* The `n_wanted` highest of more scores than that, none negative or NaN. */
void choose_best(const float *scores, size_t n_scores, size_t n_wanted, float *numbers);
