/* matmul.h: matrices times the rows of a step, shared out by panel and by block of rows. */
#pragma once
#include "cpu/workspace.h"

enum { MAX_FUSED_MATRICES = 4 };

typedef struct {
    const matrix *weights;
    float_rows dst;
    bool accumulate;
} matmul_target;

/* The bit for the form in which a matrix takes its inputs; none if it is absent. */
unsigned matmul_form_bit(const matrix *m);
/* Puts one row into the workspace's inputs, in each of these forms. For a task of a stage. */
void matmul_prepare_row(const workspace *ws, unsigned form_bits, size_t row, const float *values,
                        size_t n_values);

/* Each is one stage, on inputs that have been prepared. */
void matmul_run(const workspace *ws, const matmul_target *targets, size_t n_targets);
/* Writes the workspace's hidden rows. */
void matmul_run_gated(const workspace *ws, const matrix *gate, const matrix *up,
                      activation_kind activation);
