/* refusals.h: weights that we cannot compute with. Each error says what to download instead. */
#pragma once
#include "base/error.h"
#include "base/value.h"

/* Fails unless GGUF's type `id` is a weight_type. */
MUST_USE error_code gguf_check_type(const char *tensor, uint32_t id, error_info *err);
/* Fails if the matrices expect their inputs rotated, which only the metadata tells. */
MUST_USE error_code gguf_check_rotation(value metadata, error_info *err);
