/* attention.h: causal attention, over all earlier entries or a window of them. */
#pragma once
#include "exec/cpu/workspace.h"

/* Rounds the step's keys and values into the cache, and then attends over the cache alone. */
void attention_run(const workspace *ws, size_t op_index);
