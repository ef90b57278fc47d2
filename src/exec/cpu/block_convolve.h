/* block_convolve.h: OP_BLOCK_CONVOLVE. */
#pragma once
#include "exec/cpu/workspace.h"

void block_convolve_run(const workspace *ws, size_t op_index);
