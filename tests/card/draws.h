/* draws.h: seeded stand-ins for the two products whose values a server acts on. */
#pragma once
#include <stddef.h>
#include <stdint.h>

/* A router's scores for the `row`th row that a layer sees. Some experts are always in demand, and
 * others while a topic lasts. */
void draw_scores(size_t layer, size_t row, float *scores, size_t n_experts);

/* Logits for the token at `position`, which depends on nothing else. */
void draw_target_logits(int32_t position, float *logits, size_t n_vocab);
/* A drafter's guess at it, `depth` tokens ahead. */
void draw_draft_logits(int32_t position, int32_t depth, float *logits, size_t n_vocab);
