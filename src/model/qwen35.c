/* qwen35.c: Qwen3-Next and Qwen3.5, where three layers in four are Gated DeltaNet. Qwen3.5's
 * rotary sections tell an image's axes apart, and on text are plain RoPE. */
#include "model/decoder.h"
#include "model/families.h"

static void build_hybrid(builder *b, model_facts *facts, bool experts, bool heads_tiled) {
    const decoder_style style = {
        .norm = NORM_RMS,
        .pairing = ROPE_HALVES,
        .head_norms = true,
        .gated_heads = true,
        .recurrent = true,
        .heads_tiled = heads_tiled,
        .feed_forward_norm = "post_attention_norm",
        .activation = ACTIVATION_SILU,
        .gated = true,
        .experts = experts,
        .shared_expert = experts,
    };
    decoder_build(b, &style, facts);
}

static void build_next(builder *b, model_facts *facts) {
    build_hybrid(b, facts, true, false);
}

static void build_dense(builder *b, model_facts *facts) {
    build_hybrid(b, facts, false, true);
}

static void build_experts(builder *b, model_facts *facts) {
    build_hybrid(b, facts, true, true);
}

const family FAMILY_QWEN3NEXT = {"qwen3next", build_next};
const family FAMILY_QWEN35 = {"qwen35", build_dense};
const family FAMILY_QWEN35MOE = {"qwen35moe", build_experts};
