/* qwen3.c: the dense Qwen3 models. */
#include "model/decoder.h"
#include "model/families.h"

static void build(builder *b, model_facts *facts) {
    static const decoder_style style = {
        .norm = NORM_RMS,
        .pairing = ROPE_HALVES,
        .head_norms = true,
        .activation = ACTIVATION_SILU,
        .gated = true,
    };
    decoder_build(b, &style, facts);
}

const family FAMILY_QWEN3 = {"qwen3", build};
