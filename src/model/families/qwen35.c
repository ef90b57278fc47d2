/* qwen35.c: Qwen3-Next and Qwen3.5, where three layers in four are Gated DeltaNet. Qwen3.5's
 * rotary sections tell an image's axes apart, and on text are plain RoPE. */
#include "model/families/qwen3.h"

static void build_hybrid(builder *b, model_facts *facts, bool experts, bool heads_tiled) {
    const decoder_style style = {
        .norm = NORM_RMS,
        .pairing = ROPE_HALVES,
        .head_norms = true,
        .gated_heads = true,
        .recurrent = true,
        .heads_tiled = heads_tiled,
        .feed_forward_norm = "post_attention_norm",
        .activation = ACTIVATION_SILU,
        .gated = true,
        .experts = experts,
        .shared_expert = experts,
    };
    decoder_build(b, &style, facts);
}

static void build_next(builder *b, model_facts *facts) {
    build_hybrid(b, facts, true, false);
}

static void build_dense(builder *b, model_facts *facts) {
    build_hybrid(b, facts, false, true);
}

static void build_experts(builder *b, model_facts *facts) {
    build_hybrid(b, facts, true, true);
}

const hf_names QWEN35_LAYER_NAMES = {
    .modules =
        (const hf_tensor[]){
            {"post_attention_layernorm", "post_attention_norm", HF_NORM},
            {"linear_attn.in_proj_qkvz", "attn_qkv", HF_GROUPED_QKVZ},
            {"linear_attn.in_proj_ba", "ssm_ba", HF_PLAIN},
            {"linear_attn.in_proj_qkv", "attn_qkv", HF_VALUE_ROWS},
            {"linear_attn.in_proj_z", "attn_gate", HF_VALUE_ROWS},
            {"linear_attn.in_proj_b", "ssm_beta", HF_HEAD_ROWS},
            {"linear_attn.in_proj_a", "ssm_alpha", HF_HEAD_ROWS},
            {"linear_attn.conv1d", "ssm_conv1d", HF_CONVOLUTION},
            {"linear_attn.norm", "ssm_norm", HF_PLAIN},
            {"linear_attn.out_proj", "ssm_out", HF_VALUE_COLUMNS},
            {"mlp.shared_expert_gate", "ffn_gate_inp_shexp", HF_PLAIN},
            {"mlp.shared_expert.gate_proj", "ffn_gate_shexp", HF_PLAIN},
            {"mlp.shared_expert.up_proj", "ffn_up_shexp", HF_PLAIN},
            {"mlp.shared_expert.down_proj", "ffn_down_shexp", HF_PLAIN},
            {0},
        },
    .parameters =
        (const hf_tensor[]){
            {"linear_attn.A_log", "ssm_a", HF_LOG_DECAY},
            {"linear_attn.dt_bias", "ssm_dt.bias", HF_HEAD_VALUES},
            {0},
        },
};

static const char DEFAULTS[] =
    "{\"head_dim\": 256, \"partial_rotary_factor\": 0.25, \"full_attention_interval\": 4}";

enum {
    HYBRID = HF_DELTA_NET | HF_NORMS_LESS_ONE,
    QWEN35 = HYBRID | HF_TILED_HEADS | HF_ROPE_SECTIONS,
    EXPERTS = HF_ROUTED | HF_SHARED_EXPERT,
};

const family FAMILY_QWEN3NEXT = {
    .architecture = "qwen3next",
    .build = build_next,
    .hf_types =
        (const hf_family[]){
            {
                .model_type = "qwen3_next",
                .layout = &HF_USUAL_LAYOUT,
                .constraints = QWEN3_CONSTRAINTS,
                .layer_tensors = &QWEN35_LAYER_NAMES,
                .traits = HYBRID | EXPERTS,
                .defaults = DEFAULTS,
            },
            {0},
        },
};

const family FAMILY_QWEN35 = {
    .architecture = "qwen35",
    .build = build_dense,
    .hf_types =
        (const hf_family[]){
            {
                .model_type = "qwen3_5",
                .layout = &HF_USUAL_LAYOUT,
                .constraints = QWEN3_CONSTRAINTS,
                .layer_tensors = &QWEN35_LAYER_NAMES,
                .traits = QWEN35,
                .defaults = DEFAULTS,
            },
            {0},
        },
};

const family FAMILY_QWEN35MOE = {
    .architecture = "qwen35moe",
    .build = build_experts,
    .hf_types =
        (const hf_family[]){
            {
                .model_type = "qwen3_5_moe",
                .layout = &HF_USUAL_LAYOUT,
                .constraints = QWEN3_CONSTRAINTS,
                .layer_tensors = &QWEN35_LAYER_NAMES,
                .traits = QWEN35 | EXPERTS,
                .defaults = DEFAULTS,
            },
            {0},
        },
};
