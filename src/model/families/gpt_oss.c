/* gpt_oss.c: gpt-oss. Every other layer has a window, and its files have biases everywhere. */
#include "model/families/family.h"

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

static const hf_names LAYER_NAMES = {
    .modules =
        (const hf_tensor[]){
            {"post_attention_layernorm", "post_attention_norm", HF_NORM},
            {"mlp.router", "ffn_gate_inp", HF_PLAIN},
            {0},
        },
    .parameters =
        (const hf_tensor[]){
            {"self_attn.sinks", "attn_sinks.weight", HF_PLAIN},
            {"mlp.experts.gate_up_proj", NULL, HF_EXPERT_COLUMNS},
            {"mlp.experts.gate_up_proj_bias", NULL, HF_EXPERT_BIASES},
            {"mlp.experts.gate_up_proj_blocks", NULL, HF_MXFP4_CODES},
            {"mlp.experts.gate_up_proj_scales", NULL, HF_MXFP4_EXPONENTS},
            {"mlp.experts.down_proj", "ffn_down_exps.weight", HF_EXPERT_COLUMNS},
            {"mlp.experts.down_proj_bias", "ffn_down_exps.bias", HF_PLAIN},
            {"mlp.experts.down_proj_blocks", "ffn_down_exps.weight", HF_MXFP4_CODES},
            {"mlp.experts.down_proj_scales", "ffn_down_exps.weight", HF_MXFP4_EXPONENTS},
            {0},
        },
};

static const hf_constraint CONSTRAINTS[] = {
    {"swiglu_limit", "|7|7.0|"},
    {"swiglu_alpha", "|1.702|"},
    {"partial_rotary_factor", "|1|1.0|"},
    {0},
};

static const char DEFAULTS[] =
    "{\"head_dim\": 64, \"rms_norm_eps\": 1e-05, \"sliding_window\": 128, "
    "\"sliding_window_pattern\": 2, \"rope_theta\": 150000, "
    "\"rope_parameters\": {\"rope_type\": \"yarn\", \"factor\": 32, \"truncate\": false, "
    "\"original_max_position_embeddings\": 4096}}";

const family FAMILY_GPT_OSS = {
    .architecture = "gpt-oss",
    .build = build,
    .hf_types =
        (const hf_family[]){
            {
                .model_type = "gpt_oss",
                .layout = &HF_USUAL_LAYOUT,
                .constraints = CONSTRAINTS,
                .layer_tensors = &LAYER_NAMES,
                .traits = HF_WINDOW | HF_ROUTED,
                .defaults = DEFAULTS,
            },
            {0},
        },
};
