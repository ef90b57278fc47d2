/* tokenizer_types.h: refuses a tokenizer's flags and token ids that have the wrong type, which its
 * readers would take for absent. */
#pragma once
#include "base/error.h"
#include "base/value.h"

/* The values are those of tokenizer.json, tokenizer_config.json, config.json and
 * generation_config.json. */
MUST_USE error_code hf_tokenizer_check_types(const char *folder, value root, value settings,
                                             value config, value generation, error_info *err);
