/* encoder_program.h: a program that keeps no state, and runs over all rows of an input at once.
 *
 * Beside the ops that only it may have, it has OP_INPUT (first, and once), OP_NORM, OP_SCALE,
 * OP_GATE and OP_MATMUL. Its result is `prog.logits`. */
#pragma once
#include "program/op_table.h"

typedef struct {
    program prog;
    size_t max_rows; /* of an input */
    /* Buffers from this one on have one row for each `join_rows` of the input, whose rows are a
     * multiple of that. Only OP_JOIN_ROWS has operands of both sorts. */
    size_t first_joined_buffer, join_rows;
} encoder_program;

/* How many of the input's rows make one of a buffer's. */
static inline size_t encoder_buffer_divisor(const encoder_program *p, size_t buffer) {
    return buffer >= p->first_joined_buffer ? p->join_rows : 1;
}

/* The first OP_SELF_ATTENTION from `begin` on, or else the number of ops. */
size_t encoder_next_attention(const encoder_program *p, size_t begin);
/* Whether a buffer must outlast a cut that lies `offset` ops after the start of each attention. */
bool encoder_buffer_is_kept(const encoder_program *p, size_t buffer, size_t offset);
/* The floating-point operations of ops [begin, end) for one row of an input of `n_rows`. */
double encoder_row_flops(const encoder_program *p, size_t begin, size_t end, size_t n_rows);
