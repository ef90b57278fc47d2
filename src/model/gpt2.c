/* gpt2.c: GPT-2. Its files have a fused attn_qkv, and biases everywhere. */
#include "model/decoder.h"
#include "model/families.h"

static void build(builder *b, model_facts *facts) {
    static const decoder_style style = {
        .norm = NORM_LAYER,
        .learned_positions = true,
        .activation = ACTIVATION_GELU,
    };
    decoder_build(b, &style, facts);
}

const family FAMILY_GPT2 = {"gpt2", build};
