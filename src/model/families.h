/* families.h: the model families, with a file for each line of descent. */
#pragma once
#include "model/decoder.h"

extern const family FAMILY_LLAMA, FAMILY_QWEN2, FAMILY_QWEN3, FAMILY_QWEN3MOE, FAMILY_GPT2;
extern const family FAMILY_QWEN3NEXT, FAMILY_QWEN35, FAMILY_QWEN35MOE;
extern const family FAMILY_GEMMA3, FAMILY_GEMMA4, FAMILY_GPT_OSS;

/* Drafters have such layers too. */
decoder_style gemma4_style(void);
