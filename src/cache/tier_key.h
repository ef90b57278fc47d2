/* tier_key.h: what tells one model's saved state from another's. */
#pragma once
#include "cache/tiers.h"
#include "format/model_file.h"

/* Reads a sample of each tensor; docs/saved-state.md says which. */
MUST_USE error_code tier_key_of_model(const model_file *file, tier_key *out, error_info *err);
