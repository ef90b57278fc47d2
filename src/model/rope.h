/* rope.h: a model's rotary frequencies, from its `rope.*` keys and its `rope_freqs` tensor. */
#pragma once
#include "model/builder.h"

/* Adds the table to the program, and returns its index. */
size_t rope_add_table(builder *b, size_t head_width, size_t trained_tokens, rope_pairing pairing);
