/* qwen2.c: Qwen2 and Qwen2.5. Their files have biases on Q, K and V. */
#include "model/decoder.h"
#include "model/families.h"

static void build(builder *b, model_facts *facts) {
    static const decoder_style style = {
        .norm = NORM_RMS,
        .pairing = ROPE_HALVES,
        .activation = ACTIVATION_SILU,
        .gated = true,
    };
    decoder_build(b, &style, facts);
}

const family FAMILY_QWEN2 = {"qwen2", build};
