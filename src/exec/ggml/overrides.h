/* overrides.h: -ot, which sends the ops whose matrices match a pattern to a device. */
#pragma once
#include "exec/ggml/devices.h"

enum { NO_OVERRIDE = UINT8_MAX };

/* `rules` is "PATTERN=DEVICE,...", or NULL. Writes a device or NO_OVERRIDE for each op. The first
 * rule that matches any of an op's matrices takes the whole op. */
MUST_USE error_code overrides_apply(const driver *d, const char *rules, const program *prog,
                                    uint8_t *devices, error_info *err);
