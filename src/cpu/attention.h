/* attention.h: the one op that looks at other rows. */
#pragma once
#include "cpu/workspace.h"

/* Rounds the step's keys and values into the cache, and then attends over the cache alone. */
void attention_run(const workspace *ws, const op *o);
