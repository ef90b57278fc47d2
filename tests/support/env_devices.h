/* env_devices.h: lets a tool run on ggml's devices. It does if the environment has TEST_DEVICES,
 * which is as -dev. TEST_LAYERS, TEST_EXPERT_LAYERS, TEST_OVERRIDES and TEST_WORKERS are then as
 * -ngl,
 * --n-cpu-moe, -ot and --rpc. */
#pragma once
#include "exec/select.h"

bool env_devices_are_set(void);
ls_engine_options env_devices_options(bool is_native);
/* Close `*where` after the executor. */
MUST_USE error_code env_devices_create(placement_request *request, exec_select **where,
                                       executor **out, error_info *err);
