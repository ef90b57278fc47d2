/* streams.h: the ops on residual streams, for one row. */
#pragma once
#include "exec/cpu/row_ops.h"

void streams_merge(const row_call *c);
void streams_spread(const row_call *c);
void streams_match(const row_call *c);
