/* encoder.h: an encoder's program on one device. A slice takes all rows through one attention and
 * the ops before it, so only what crosses that cut lies outside the scratch buffer. */
#pragma once
#include <ggml-alloc.h>

#include "exec/ggml/plugin/backends.h"

/* Columns of a buffer, as a graph has computed them. */
typedef struct {
    operand columns;
    tensor *values; /* [width, rows] */
} encoder_piece;

typedef struct {
    encoder_runner base;
    backend_set *set;
    size_t device, n_threads;
    const encoder_program *p;

    ggml_context *lasting; /* the weights, and the buffers that are kept between slices */
    ggml_backend_buffer_t memory;
    tensor **weights; /* [n_ops][2]: a matrix and its bias, or else as in op_info */
    tensor **kept;    /* for each buffer, or NULL; the input's is one too */
    size_t n_loaded_ops;
    void *staging;

    ggml_gallocr_t scratch;
    ggml_context *ctx; /* of one slice's graph */
    struct ggml_cgraph *graph;
    encoder_piece *pieces; /* in the order in which they were written */
    size_t n_pieces, n_rows;
} device_encoder;

/* The most that one op adds to a graph. */
enum { ENCODER_OP_TENSORS = 32 };

/* Builds ops [begin, end) for `n_rows` in `graph`, in place of the last one. */
void encoder_graph_build(device_encoder *e, size_t begin, size_t end, size_t n_rows);

/* The driver's verbs. */
MUST_USE error_code device_encoder_measure(driver *d, size_t device, const encoder_program *p,
                                           size_t *n_bytes, error_info *err);
MUST_USE error_code device_encoder_create(driver *d, size_t device, const encoder_program *p,
                                          size_t n_threads, encoder_runner **out, error_info *err);
