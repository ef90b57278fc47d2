/* weights.h: a program's tensors in the form that the kernels read. Each is held once, however many
 * ops use it. Immutable once loaded. */
#pragma once
#include "base/pool.h"
#include "model/program.h"

typedef struct weights weights;

typedef struct {
    weight_type type;
    size_t n_inputs;
    size_t n_outputs; /* 0 for a matrix that is absent */
    size_t n_panels;  /* the last is padded with zeros */
    size_t panel_bytes;
    const uint8_t *panels;
    const float *bias; /* [n_outputs], or NULL */
} matrix;

/* Mirrors the union in `op`. */
typedef union {
    struct {
        matrix tokens, positions;
    } embed;
    struct {
        const float *weight, *bias;
    } norm;
    matrix matmul;
    struct {
        matrix gate, up, down;
    } feed_forward;
} op_weights;

MUST_USE error_code weights_plan(const program *prog, size_t *n_bytes, error_info *err);
MUST_USE error_code weights_create(const program *prog, pool *workers, weights **out,
                                   error_info *err);
void weights_destroy(weights *w);

size_t weights_bytes(const weights *w);
const op_weights *weights_of_op(const weights *w, size_t op_index);
