/* host_experts.h: some OP_EXPERTS of a program on the native kernels, for another executor. */
#pragma once
#include "base/pool.h"
#include "exec/executor.h"

typedef struct host_experts host_experts;

/* `is_chosen` has a flag for each op. Sets the sizes of weights and scratch. */
MUST_USE error_code host_experts_plan(const program *prog, const bool *is_chosen,
                                      const exec_limits *limits, exec_memory *out, error_info *err);
MUST_USE error_code host_experts_create(const program *prog, const bool *is_chosen,
                                        const exec_limits *limits, pool *workers,
                                        host_experts **out, error_info *err);
void host_experts_destroy(host_experts *h);

/* Each is [n_rows][its operand's width]. `dst` is written, never added to, and may be `src`. */
void host_experts_run(host_experts *h, size_t op_index, size_t n_rows, const float *src,
                      const float *route, float *dst);
