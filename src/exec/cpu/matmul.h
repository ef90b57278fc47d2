/* matmul.h: matrices times the rows of a step, shared out by panel and by block of rows. */
#pragma once
#include "exec/cpu/slices.h"

enum { MAX_FUSED_MATRICES = 4, LEAST_ROUNDED_SLICE = 512 };

typedef struct {
    const matrix *weights;
    float_rows dst;
    bool accumulate;
    /* Or 0. Each expert then has all the step's rows, and its results are so far apart in them. */
    size_t head_width;
} matmul_target;

/* The stages below work on the workspace's blocks. These make them the step's rows... */
void matmul_use_rows(workspace *ws);
/* ...or lists of routed rows, each for one expert. Adding returns the first of the new routed rows.
 */
void matmul_clear_blocks(workspace *ws);
size_t matmul_add_blocks(workspace *ws, size_t expert, size_t n_routed_rows);

/* The bit for the form in which a matrix takes its inputs; none if it is absent. */
unsigned matmul_form_bit(const matrix *m);
/* Puts one row into the workspace's inputs, in each of these forms. For a task of a stage. */
void matmul_prepare_row(const workspace *ws, unsigned form_bits, size_t routed_row,
                        const float *values, size_t n_values);

/* Likewise for a slice. `values` and `n_values` are the whole row's. */
void matmul_prepare_slice(const workspace *ws, unsigned form_bits, row_slice slice,
                          const float *values, size_t n_values);

/* Likewise, from a routed row that has the same values and has been prepared. */
void matmul_copy_row(const workspace *ws, unsigned form_bits, size_t from_row, size_t to_row,
                     size_t n_values);

/* On inputs that have been prepared. */
void matmul_run(const workspace *ws, const matmul_target *targets, size_t n_targets);
void matmul_feed_forward(const workspace *ws, const feed_forward_weights *w,
                         activation_kind activation, float limit, float_rows dst, bool accumulate);
