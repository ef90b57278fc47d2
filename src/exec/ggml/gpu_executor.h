/* gpu_executor.h: the executor that runs on a driver's devices. */
#pragma once
#include "exec/ggml/driver.h"

/* What it would take of host memory. `host` is the host's number among the devices. */
MUST_USE error_code gpu_executor_plan(const layout *l, const layout *target, size_t host,
                                      exec_memory *out, error_info *err);

/* The driver, the program and `companion_places` must outlive it. The last is NULL, or says where
 * the ops of the program that companion_create will get are to run. */
MUST_USE error_code gpu_executor_create(driver *devices, const program *prog,
                                        const exec_limits *limits, const op_place *places,
                                        const op_place *companion_places, executor **out,
                                        error_info *err);
