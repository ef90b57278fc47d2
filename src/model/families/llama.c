/* llama.c: Llama, Mistral, Mixtral and SmolLM2. GGUF orders their Q and K rows for adjacent RoPE
 * pairs. */
#include "model/families/family.h"

static void build(builder *b, model_facts *facts) {
    const decoder_style style = {
        .norm = NORM_RMS,
        .pairing = ROPE_ADJACENT,
        .activation = ACTIVATION_SILU,
        .gated = true,
        .experts = builder_count_or_zero(b, "expert_count", NO_LAYER) > 0,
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
            {
                .model_type = "mixtral",
                .layout = &HF_USUAL_LAYOUT,
                .constraints = HF_USUAL_CONSTRAINTS,
                .traits = HF_ADJACENT_PAIRS | HF_WINDOW | HF_ROUTED | HF_GATE_APART,
                .defaults = "{\"rope_theta\": 1000000, \"rms_norm_eps\": 1e-05}",
            },
            {0},
        },
};
