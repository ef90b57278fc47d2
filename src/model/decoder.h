/* decoder.h: the dense, pre-norm transformer that most families are a variant of.
 *
 *   x = embedding
 *   each layer:   x += attention(norm(x));   x += feed_forward(norm(x))
 *   logits = head(norm(x))
 *
 * Biases, a fused attn_qkv and an untied head are used where the file has them. */
#pragma once
#include "model/builder.h"

typedef struct {
    norm_kind norm;
    bool learned_positions; /* in place of RoPE */
    rope_pairing pairing;
    bool head_norms; /* each query and key head is normalised before RoPE */
    activation_kind activation;
    bool gated;
} decoder_style;

void decoder_build(builder *b, const decoder_style *style, model_facts *facts);
