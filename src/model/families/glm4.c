/* glm4.c: GLM-4.5 to 4.7 with experts, but for Flash, which is in deepseek2.c. RoPE turns half of
 * each head, and only the large models normalise their heads. */
#include "model/families/family.h"

static void build(builder *b, model_facts *facts) {
    const decoder_style style = {
        .norm = NORM_RMS,
        .pairing = ROPE_HALVES,
        .head_norms = builder_peek(b, 0, "attn_q_norm") != NULL,
        .feed_forward_norm = "post_attention_norm",
        .activation = ACTIVATION_SILU,
        .gated = true,
        .experts = true,
        .sigmoid_routing = true,
        .raw_routing = true,
        .overflows_f16 = true,
        .has_mtp = true,
    };
    decoder_build(b, &style, facts);
}

static const hf_names LAYER_NAMES = {
    .modules =
        (const hf_tensor[]){{"post_attention_layernorm", "post_attention_norm", HF_NORM}, {0}},
};

static const char DEFAULTS[] =
    "{\"rms_norm_eps\": 1e-05, \"partial_rotary_factor\": 0.5, \"scoring_func\": \"sigmoid\", "
    "\"n_shared_experts\": 1, \"first_k_dense_replace\": 1}";

const family FAMILY_GLM4MOE = {
    .architecture = "glm4moe",
    .build = build,
    .hf_types =
        (const hf_family[]){
            {
                .model_type = "glm4_moe",
                .layout = &HF_USUAL_LAYOUT,
                .constraints = HF_SIGMOID_CONSTRAINTS,
                .layer_tensors = &LAYER_NAMES,
                .traits = HF_PARTIAL_ROPE | HF_ROUTED | HF_ROUTER_SETTINGS | HF_GATE_APART |
                          HF_MTP_LAYERS,
                .defaults = DEFAULTS,
            },
            {0},
        },
};
