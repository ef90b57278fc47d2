/* minimax.c: MiniMax M2. The norms of its queries and keys span all heads. */
#include "model/families/family.h"

static void build(builder *b, model_facts *facts) {
    static const decoder_style style = {
        .norm = NORM_RMS,
        .pairing = ROPE_HALVES,
        .wide_norms = true,
        .activation = ACTIVATION_SILU,
        .gated = true,
        .experts = true,
        .sigmoid_routing = true,
    };
    decoder_build(b, &style, facts);
}

static const hf_names LAYER_NAMES = {
    .parameters =
        (const hf_tensor[]){
            {"block_sparse_moe.e_score_correction_bias", "exp_probs_b.bias", HF_PLAIN},
            {"mlp.e_score_correction_bias", "exp_probs_b.bias", HF_PLAIN},
            {0},
        },
};

const family FAMILY_MINIMAX_M2 = {
    .architecture = "minimax-m2",
    .build = build,
    .hf_types =
        (const hf_family[]){
            {
                .model_type = "minimax_m2",
                .layout = &HF_USUAL_LAYOUT,
                .constraints = HF_SIGMOID_CONSTRAINTS,
                .layer_tensors = &LAYER_NAMES,
                .traits = HF_PARTIAL_ROPE | HF_ROUTED | HF_ROUTER_SETTINGS | HF_GATE_APART,
                .defaults =
                    "{\"head_dim\": 128, \"rope_theta\": 5000000, \"scoring_func\": \"sigmoid\"}",
            },
            {0},
        },
};
