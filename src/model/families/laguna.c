/* laguna.c: Laguna. A softplus gates what attention gives. Where it has windows, the first layer of
 * four has none, and the two kinds differ in their RoPE and in their number of heads. */
#include "model/families/family.h"

static void build(builder *b, model_facts *facts) {
    const decoder_style style = {
        .norm = NORM_RMS,
        .pairing = ROPE_HALVES,
        .head_norms = true,
        .gated_output = true,
        .output_gate = ACTIVATION_SOFTPLUS,
        .window_period = 4,
        .global_first = true,
        .local_heads = builder_count_or_zero(b, "attention.sliding_window", NO_LAYER) > 0,
        .activation = ACTIVATION_SILU,
        .gated = true,
        .experts = true,
        .sigmoid_routing = true,
        .raw_routing = true,
        .experts_overflow_f16 = true,
    };
    decoder_build(b, &style, facts);
}

static void import(hf_import *in) {
    hf_put_layer_numbers(in, "attention.head_count", "num_attention_heads_per_layer", false);
}

static const hf_names LAYER_NAMES = {
    .modules =
        (const hf_tensor[]){
            {"self_attn.g_proj", "attn_gate", HF_PLAIN},
            {"mlp.shared_expert.gate_proj", "ffn_gate_shexp", HF_PLAIN},
            {"mlp.shared_expert.up_proj", "ffn_up_shexp", HF_PLAIN},
            {"mlp.shared_expert.down_proj", "ffn_down_shexp", HF_PLAIN},
            {0},
        },
    .parameters =
        (const hf_tensor[]){{"mlp.experts.e_score_correction_bias", "exp_probs_b.bias", HF_PLAIN},
                            {0}},
};

/* Without `layer_types`, a period of 1 leaves no layer a window. */
static const char DEFAULTS[] =
    "{\"head_dim\": 128, \"sliding_window\": 512, \"sliding_window_pattern\": 1, \"scoring_func\": "
    "\"sigmoid\", \"n_shared_experts\": 1, \"first_k_dense_replace\": 1, \"rope_parameters\": "
    "{\"full_attention\": {\"rope_theta\": 500000, \"partial_rotary_factor\": 0.5}}}";

enum {
    ATTENTION = HF_WINDOW | HF_WINDOW_LIST | HF_LOCAL_ROPE | HF_PARTIAL_ROPE,
    EXPERTS = HF_ROUTED | HF_ROUTER_SETTINGS | HF_SHARED_EXPERT | HF_GATE_APART,
};

const family FAMILY_LAGUNA = {
    .architecture = "laguna",
    .build = build,
    .hf_types =
        (const hf_family[]){
            {
                .model_type = "laguna",
                .layout = &HF_USUAL_LAYOUT,
                .constraints = HF_SIGMOID_CONSTRAINTS,
                .layer_tensors = &LAYER_NAMES,
                .traits = ATTENTION | EXPERTS,
                .defaults = DEFAULTS,
                .import = import,
            },
            {0},
        },
};
