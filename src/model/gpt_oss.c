/* gpt_oss.c: gpt-oss. Every other layer has a window, and its files have biases everywhere. */
#include "model/decoder.h"
#include "model/families.h"

static void build(builder *b, model_facts *facts) {
    static const decoder_style style = {
        .norm = NORM_RMS,
        .pairing = ROPE_HALVES,
        .exact_ramp = true,
        .sinks = true,
        .window_period = 2,
        .feed_forward_norm = "post_attention_norm",
        .activation = ACTIVATION_CLAMPED_SWIGLU,
        .gated = true,
        .experts = true,
    };
    decoder_build(b, &style, facts);
}

const family FAMILY_GPT_OSS = {"gpt-oss", build};
