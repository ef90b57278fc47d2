/* cpu_encoder.h: runs an encoder's program on the CPU. Its results depend only on the program and
 * the input: not on threads, slices or the instruction set, which LOCKSTEP_ISA may force. */
#pragma once
#include "base/pool.h"
#include "exec/encoder_runner.h"

/* `slice_flops` is the work of a slice; 0 for a default that suits the threads. */
size_t cpu_encoder_plan_bytes(const encoder_program *p, size_t n_threads, double slice_flops);
/* `p` and `workers` must outlive it. */
MUST_USE error_code cpu_encoder_create(const encoder_program *p, pool *workers, double slice_flops,
                                       encoder_runner **out, error_info *err);
