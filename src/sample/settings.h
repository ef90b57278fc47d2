/* settings.h: the sampler's settings: their defaults, and the values that they may take. */
#pragma once
#include "base/error.h"
#include "base/value.h"
#include "lockstep.h"

/* llama-server's defaults, under what a model's metadata recommends, where that is valid. */
ls_sampling sampling_defaults(value metadata);
MUST_USE error_code sampling_check(const ls_sampling *settings, error_info *err);
