/* llama.c: Llama, Mistral and SmolLM2. GGUF orders their Q and K rows for adjacent RoPE pairs. */
#include "model/families/family.h"

static void build(builder *b, model_facts *facts) {
    static const decoder_style style = {
        .norm = NORM_RMS,
        .pairing = ROPE_ADJACENT,
        .activation = ACTIVATION_SILU,
        .gated = true,
    };
    decoder_build(b, &style, facts);
}

const family FAMILY_LLAMA = {
    .architecture = "llama",
    .build = build,
    .hf_types =
        (const hf_family[]){
            {
                .model_type = "llama",
                .layout = &HF_USUAL_LAYOUT,
                .constraints = HF_USUAL_CONSTRAINTS,
                .traits = HF_ADJACENT_PAIRS,
            },
            {
                .model_type = "mistral",
                .layout = &HF_USUAL_LAYOUT,
                .constraints = HF_USUAL_CONSTRAINTS,
                .traits = HF_ADJACENT_PAIRS | HF_WINDOW,
                .defaults = "{\"sliding_window\": 4096}",
            },
            {0},
        },
};
