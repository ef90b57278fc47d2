/* qwen3.c: Qwen3, dense and with experts. */
#include "model/decoder.h"
#include "model/families.h"

static const decoder_style STYLE = {
    .norm = NORM_RMS,
    .pairing = ROPE_HALVES,
    .head_norms = true,
    .activation = ACTIVATION_SILU,
    .gated = true,
};

static void build_dense(builder *b, model_facts *facts) {
    decoder_build(b, &STYLE, facts);
}

static void build_experts(builder *b, model_facts *facts) {
    decoder_style style = STYLE;
    style.experts = true;
    decoder_build(b, &style, facts);
}

const family FAMILY_QWEN3 = {"qwen3", build_dense};
const family FAMILY_QWEN3MOE = {"qwen3moe", build_experts};
