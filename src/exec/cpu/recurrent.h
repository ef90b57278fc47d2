/* recurrent.h: runs an op with recurrent state so that it leaves that state at each of a step's
 * checkpoints too. The op sees an item's rows between two of them as a step of their own. */
#pragma once
#include "exec/cpu/workspace.h"

void recurrent_run(const workspace *ws, size_t op_index,
                   void (*run)(const workspace *ws, size_t op_index));
