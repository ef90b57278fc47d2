/* sites.h: lets a tool run on ggml's devices. It does if the environment has TEST_DEVICES, which is
 * as -dev. TEST_LAYERS, TEST_EXPERT_LAYERS, TEST_OVERRIDES and TEST_WORKERS are then as -ngl,
 * --n-cpu-moe, -ot and --rpc. */
#pragma once
#include "gpu/site.h"

bool sites_use_devices(void);
ls_engine_options sites_options(bool is_native);
/* Close the site after the executor. */
MUST_USE error_code sites_create(placement_request *request, site **where, executor **out,
                                 error_info *err);
