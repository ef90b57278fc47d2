/* site.h: where a model runs: on ggml's devices, or on the native executor. Nothing else tells the
 * two apart. */
#pragma once
#include "gpu/placement.h"

typedef struct site site;

/* Picks the executor from the options and the devices that there are, and may lower
 * `request->limits.context_tokens` to fit them. The programs must outlive the site. */
MUST_USE error_code site_open(const ls_engine_options *options, placement_request *request,
                              site **out, error_info *err);
void site_close(site *s); /* after its executor */

/* What the target's program, or its companion's, would take of host memory. */
MUST_USE error_code site_plan(const site *s, const program *prog, const exec_limits *limits,
                              exec_memory *out, error_info *err);
MUST_USE error_code site_create(site *s, const exec_limits *limits, executor **out,
                                error_info *err);
