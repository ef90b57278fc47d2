/* qwen2.c: Qwen2 and Qwen2.5. Their files have biases on Q, K and V. */
#include "model/families/family.h"

static void build(builder *b, model_facts *facts) {
    static const decoder_style style = {
        .norm = NORM_RMS,
        .pairing = ROPE_HALVES,
        .activation = ACTIVATION_SILU,
        .gated = true,
    };
    decoder_build(b, &style, facts);
}

const family FAMILY_QWEN2 = {
    .architecture = "qwen2",
    .build = build,
    .hf_types =
        (const hf_family[]){
            {
                .model_type = "qwen2",
                .layout = &HF_USUAL_LAYOUT,
                .constraints = HF_USUAL_CONSTRAINTS,
                .traits = HF_WINDOW_ON_REQUEST,
                .defaults = "{\"sliding_window\": 4096, \"max_window_layers\": 28}",
            },
            {0},
        },
};
