/* qwen3.h: what later Qwen families take from Qwen3. */
#pragma once
#include "model/families/family.h"

extern const hf_constraint QWEN3_CONSTRAINTS[];
extern const hf_names QWEN35_LAYER_NAMES;
