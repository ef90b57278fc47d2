/* hyper_connections.h: OP_BALANCE and OP_BLEND, for one row. */
#pragma once
#include "exec/cpu/row_ops.h"

void hyper_connections_balance(const row_call *c);
void hyper_connections_blend(const row_call *c);
