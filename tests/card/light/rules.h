/* rules.h: what ggml 1.0's CUDA backend decides, as far as lockstep's graphs can meet it. */
#pragma once
#include <ggml.h>

#include "card.h"

bool rules_support(const struct ggml_tensor *node);
/* Attention keeps a copy of its keys and values as f16 behind its result. */
size_t rules_allocation_bytes(const struct ggml_tensor *node);
/* Launches a kernel for each node, or captures or replays them. */
void rules_launch(card_queue *queue, struct ggml_cgraph *graph);
