/* host_experts.h: some OP_EXPERTS of a program on the native kernels, for another executor. */
#pragma once
#include "base/pool.h"
#include "exec/executor.h"

/* In a route, for an expert that a device computes. It adds nothing here. */
enum { EXPERT_ELSEWHERE = -1 };

typedef struct host_experts host_experts;

/* `is_chosen` has a flag for each op. A chosen op brings the OP_ROUTE before it.
 * Sets the sizes of weights and scratch. */
MUST_USE error_code host_experts_plan(const program *prog, const bool *is_chosen,
                                      const exec_limits *limits, exec_memory *out, error_info *err);
MUST_USE error_code host_experts_create(const program *prog, const bool *is_chosen,
                                        const exec_limits *limits, pool *workers,
                                        host_experts **out, error_info *err);
void host_experts_destroy(host_experts *h);

/* In these two, each array is [n_rows][its operand's width]. */
void host_experts_route(host_experts *h, size_t op_index, size_t n_rows, const float *scores,
                        float *route);
/* `dst` is written, never added to. Experts that `route` gives as EXPERT_ELSEWHERE are left out. */
void host_experts_run(host_experts *h, size_t op_index, size_t n_rows, const float *src,
                      const float *route, float *dst);

/* One of several equal parts of an expert's rows in a tensor. */
typedef struct {
    size_t op_index;
    const tensor_info *matrix;
    size_t expert;
    size_t part, n_parts;
} expert_part;

/* Writes the part as the file has it, in its place among the expert's `rows`. For any thread. */
void host_experts_unpack(const host_experts *h, expert_part what, uint8_t *rows);
