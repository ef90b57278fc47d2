/* select.h: where a model runs: on ggml's devices, or on the native executor. Nothing else
 * tells the two apart. */
#pragma once
#include "exec/ggml/placement.h"

typedef struct exec_select exec_select;

/* Picks the executor from the options and the devices that there are, and may lower
 * `request->limits.context_tokens` to fit them. The programs must outlive the result. */
MUST_USE error_code exec_select_open(const ls_engine_options *options, placement_request *request,
                                     exec_select **out, error_info *err);
void exec_select_close(exec_select *s); /* after its executor */

/* NULL for the native executor. Read its `fallbacks` only while no step runs. */
const driver *exec_select_driver(const exec_select *s);

/* Whether the request's encoder runs on a device, and so takes next to no host memory. */
bool exec_select_has_encoder(const exec_select *s);

/* Where the layers are, if there is a driver. */
const placement *exec_select_placement(const exec_select *s);

/* What the target's program, or its companion's, would take of host memory. */
MUST_USE error_code exec_select_plan(const exec_select *s, const program *prog,
                                     const exec_limits *limits, exec_memory *out, error_info *err);
MUST_USE error_code exec_select_create(exec_select *s, const exec_limits *limits, executor **out,
                                       error_info *err);
