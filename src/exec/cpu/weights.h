/* weights.h: a program's tensors in the form that the kernels read. Each is held once, however many
 * ops use it. Immutable once loaded.
 *
 * Matrices are repacked into memory as far as the limits allow: first those that every row needs,
 * then experts. The rest stay in the file's mapping. A few rows multiply them as they are, and for
 * more a panel is repacked each time that it is used. The results are the same. */
#pragma once
#include "base/pool.h"
#include "exec/executor.h"
#include "program/op_table.h"

typedef struct weights weights;

/* One matrix, or one for each expert. */
typedef struct {
    weight_type type;
    size_t n_inputs;
    size_t n_outputs; /* 0 for a matrix that is absent */
    size_t n_panels;  /* the last is padded with zeros */
    size_t panel_bytes;
    const uint8_t *panels; /* [n_experts][n_panels], or NULL */
    const uint8_t *rows;   /* otherwise mapped: [n_experts][expert_rows] */
    size_t expert_rows;
    const float *bias;   /* [n_experts][expert_rows], or NULL */
    const float *scales; /* [n_experts], or NULL */
} matrix;

typedef struct {
    matrix gate, up, down;
} feed_forward_weights;

/* The matrices and vectors of an op's op_info, in that order, and under their names. */
typedef struct {
    union {
        matrix matrices[MAX_OP_MATRICES];
        struct {
            matrix tokens, positions;
        } embed;
        matrix matmul;
        feed_forward_weights feed_forward; /* for experts too */
    };
    union {
        const float *vectors[MAX_OP_VECTORS];
        struct {
            const float *weight, *bias;
        } norm;
        const float *scale;
        struct {
            const float *bias, *scales;
        } route;
        const float *sinks;
        struct {
            const float *norm, *gate_bias;
        } choose;
        struct {
            const float *taps; /* [taps][channels] */
            const float *bias;
        } convolve;
        struct {
            const float *bias, *norm;
        } compress;
        struct {
            const float *step_bias, *decay_rate, *skip;
        } scan;
        struct {
            const float *taps; /* [conv_taps][channels] */
            const float *decay_rate, *a_bias;
            const float *key_taps, *value_taps; /* or NULL; then `taps` are only the queries' */
        } deltanet;
    };
} op_weights;

/* Both set the fields of `memory` that concern weights. */
MUST_USE error_code weights_plan(const program *prog, const exec_limits *limits,
                                 exec_memory *memory, error_info *err);
void weights_measure(const weights *w, exec_memory *memory);

/* `lender` is NULL, or holds the tensors of the program's target and outlives the result. */
MUST_USE error_code weights_create(const program *prog, const exec_limits *limits,
                                   const weights *lender, pool *workers, weights **out,
                                   error_info *err);
void weights_destroy(weights *w);

const op_weights *weights_of_op(const weights *w, size_t op_index);
/* Of a mapped matrix: the rows that would make a panel. */
const uint8_t *weights_mapped_rows(const matrix *m, size_t expert, size_t panel);
/* A panel, which may be put into the scratch of `thread`, until its next call. */
const uint8_t *weights_panel(const weights *w, const matrix *m, size_t expert, size_t panel,
                             size_t thread);
