/* cpu.h: the native executor. A row's logits depend only on the model and the entries before it. */
#pragma once
#include "exec/executor.h"
#include "program/program.h"

/* What cpu_executor_create or companion_create would take, without loading anything. */
MUST_USE error_code cpu_executor_plan(const program *prog, const exec_limits *limits,
                                      exec_memory *out, error_info *err);

/* Loads the weights. `prog` must outlive the executor. The environment variable LOCKSTEP_ISA
 * (scalar, avx2, avx512 or neon) forces an instruction set. */
MUST_USE error_code cpu_executor_create(const program *prog, const exec_limits *limits,
                                        executor **out, error_info *err);
