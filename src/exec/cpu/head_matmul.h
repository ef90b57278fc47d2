/* head_matmul.h: OP_HEAD_MATMUL. */
#pragma once
#include "exec/cpu/workspace.h"

void head_matmul_run(workspace *ws, size_t op_index);
