/* experts.h: a mixture of experts. Rows are grouped by expert, so that its weights are read once,
 * and each row's results are summed in the order of their scores. */
#pragma once
#include "exec/cpu/workspace.h"

void experts_run(workspace *ws, size_t op_index);
