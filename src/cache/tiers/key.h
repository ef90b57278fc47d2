/* key.h: what tells one model's saved state from another's. */
#pragma once
#include "cache/tiers/tiers.h"
#include "format/model_digest.h"

/* Covers the settings and every weight. The digest must be finished. */
MUST_USE error_code tier_key_of_model(const model_digest *digest, tier_key *out, error_info *err);
