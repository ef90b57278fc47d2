/* op_table.h: what each op reads and writes, and the weights that it has. Executors learn these
 * here, and never from an op's place in `op_kind`.
 *
 * A switch over `op_kind` has no `default`, so a new op fails the build until the table and each
 * executor have a case for it. */
#pragma once
#include "program/program.h"

#pragma GCC diagnostic error "-Wswitch"

/* For the switches that never meet an encoder's program. */
#define CASE_ENCODER_OPS                                                                           \
    case OP_ACTIVATE:                                                                              \
    case OP_CLAMP:                                                                                 \
    case OP_ROTATE:                                                                                \
    case OP_JOIN_ROWS:                                                                             \
    case OP_SELF_ATTENTION

enum {
    MAX_OP_MATRICES = 3,
    MAX_OP_VECTORS = 5,
    MAX_OP_TENSORS = 3 * MAX_OP_MATRICES + MAX_OP_VECTORS,
    MAX_OP_READS = 4,
};

typedef enum {
    MATRIX_DENSE,   /* every row is multiplied by all of it */
    MATRIX_EXPERTS, /* a row is multiplied by the matrices of a few experts */
    MATRIX_LOOKUP,  /* a table, of which a row takes one line */
} matrix_use;

/* What an op lacks is zeroed: an operand of no width, or a NULL tensor. */
typedef struct {
    bool is_row_op; /* it needs only its own row, and multiplies by no matrix */
    operand reads[MAX_OP_READS];
    operand writes;
    matrix_use use;
    projection matrices[MAX_OP_MATRICES];
    const tensor_info *vectors[MAX_OP_VECTORS]; /* small weights, which are used as floats */
} op_info;

op_info op_describe(const op *o);

typedef struct {
    const tensor_info *tensor;
    bool is_matrix; /* kept as the file has it; others are kept as floats */
} op_tensor;

/* The weights that an op computes with, each once; so not the tables that it looks up. */
size_t op_tensors(const op *o, op_tensor out[MAX_OP_TENSORS]);
size_t op_tensor_bytes(op_tensor t);
size_t op_weights_bytes(const op *o);

static inline bool op_is_recurrent(const op *o) {
    return o->kind == OP_DELTANET || o->kind == OP_CONVOLVE || o->kind == OP_SCAN ||
           o->kind == OP_COMPRESS;
}
