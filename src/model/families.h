/* families.h: the model families, each defined in its own file. */
#pragma once
#include "model/builder.h"

extern const family FAMILY_LLAMA, FAMILY_QWEN2, FAMILY_QWEN3, FAMILY_GPT2;
