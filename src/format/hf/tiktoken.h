/* tiktoken.h: a vocabulary in tiktoken's form, as the tokenizer.json that it stands for. */
#pragma once
#include "base/error.h"
#include "base/value.h"

#define HF_TIKTOKEN_FILE "tiktoken.model"

/* The file holds no pattern, so `config`, the model's, must be that of a family whose is known.
 * Special tokens are not in it either: `settings`, tokenizer_config.json, lists them. */
MUST_USE error_code hf_tiktoken_read(arena *mem, const char *path, value config, value settings,
                                     value *out, error_info *err);
