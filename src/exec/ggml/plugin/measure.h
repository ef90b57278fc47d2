/* measure.h: the buffers that networks would take for their steps, with no memory taken. */
#pragma once
#include "exec/ggml/plugin/network.h"

/* The driver's `measure`. */
MUST_USE error_code measure_buffers(backend_set *set, const layout *l, const layout *companion,
                                    size_t buffer_bytes[GPU_MAX_DEVICES], error_info *err);
