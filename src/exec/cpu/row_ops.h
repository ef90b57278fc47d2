/* row_ops.h: ops that need nothing but their own row. A run of them is one stage: a task takes a
 * row through all of them, and on into the form that the next matrices want. With few rows,
 * it takes a slice of one, if no op mixes columns of different slices. */
#pragma once
#include "exec/cpu/workspace.h"

typedef struct {
    size_t op_begin, op_end; /* among the program's; may be empty */
    unsigned form_bits;      /* 0 when no matrix comes next */
    float_rows inputs;
    size_t n_inputs;
} row_stage;

/* One op on one row. */
typedef struct {
    const workspace *ws;
    const op *op;
    const op_weights *weights;
    size_t row, thread;
    const float *src;
    float *dst;
    size_t begin, end; /* the columns of `dst` to write: all, unless the op can be sliced */
} row_call;

/* Writes 2 * n_pairs cosines, and then as many sines. */
void row_ops_rope_factors(const rope_table *table, ledger_axes position, float *cosines);
/* Once a step, before any OP_ROPE: works out each row's cosines and sines. */
void row_ops_prepare_rope_factors(const workspace *ws);
void row_ops_run(const workspace *ws, row_stage stage);
