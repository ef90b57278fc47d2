/* convolve.h: a causal convolution of each column, whose last rows are recurrent state. */
#pragma once
#include "exec/cpu/workspace.h"

void convolve_run(const workspace *ws, size_t op_index);
/* Brings all such state of an item of the last step past its first `n_drafts` drafts. */
void convolve_replay(const workspace *ws, size_t item, size_t n_drafts);
