/* route.h: OP_ROUTE on one row. */
#pragma once
#include "exec/cpu/weights.h"
#include "exec/numerics/kernels.h"

/* In floats. */
size_t route_scratch_width(const op *o);
void route_row(const kernels *k, const op *o, const op_weights *w, const float *scores,
               float *scratch, float *route);
