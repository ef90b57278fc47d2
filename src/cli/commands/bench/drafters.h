/* drafters.h: `lockstep bench -f`, which tells whether drafters pay on the user's prompts. */
#pragma once
#include "cli/flags/flags.h"

/* `f` has one value for each of the engine's settings. */
MUST_USE error_code bench_drafters(arena *mem, const flags *f, size_t max_tokens, error_info *err);
