/* qwen3.c: Qwen3, dense and with experts. The text of Qwen3-VL is the same: its rotary sections
 * tell an image's axes apart, and on text are plain RoPE. */
#include "model/families/qwen3.h"

#include "format/hf/import.h"

static const decoder_style STYLE = {
    .norm = NORM_RMS,
    .pairing = ROPE_HALVES,
    .head_norms = true,
    .activation = ACTIVATION_SILU,
    .gated = true,
};

static void build(builder *b, model_facts *facts, bool experts) {
    decoder_style style = STYLE;
    style.experts = experts;
    style.deepstack = value_is_set(builder_key(b, "rope.dimension_sections"));
    decoder_build(b, &style, facts);
}

static void build_dense(builder *b, model_facts *facts) {
    build(b, facts, false);
}

static void build_experts(builder *b, model_facts *facts) {
    build(b, facts, true);
}

const hf_constraint QWEN3_CONSTRAINTS[] = {
    {"hidden_act", HF_SILU},           {"norm_topk_prob", "|true|"},
    {"decoder_sparse_step", "|1|"},    {"mlp_only_layers", "|[]|"},
    {"use_sliding_window", "|false|"}, {"attn_output_gate", "|true|"},
    {"output_gate_type", HF_SILU},     {0},
};

static const char DENSE_DEFAULTS[] =
    "{\"sliding_window\": 4096, \"max_window_layers\": 28, \"head_dim\": 128}";

const family FAMILY_QWEN3 = {
    .architecture = "qwen3",
    .build = build_dense,
    .hf_types =
        (const hf_family[]){
            {
                .model_type = "qwen3",
                .layout = &HF_USUAL_LAYOUT,
                .constraints = HF_USUAL_CONSTRAINTS,
                .traits = HF_WINDOW_ON_REQUEST,
                .defaults = DENSE_DEFAULTS,
            },
            {0},
        },
};

const family FAMILY_QWEN3MOE = {
    .architecture = "qwen3moe",
    .build = build_experts,
    .hf_types =
        (const hf_family[]){
            {
                .model_type = "qwen3_moe",
                .layout = &HF_USUAL_LAYOUT,
                .constraints = QWEN3_CONSTRAINTS,
                .traits = HF_ROUTED | HF_GATE_APART,
                .defaults = "{\"norm_topk_prob\": false}",
            },
            {0},
        },
};

/* Here the encoder's file tells this, but llama.cpp reads it from the text model's. */
static void import_deepstack(hf_import *in) {
    const value layers =
        value_get(value_get(in->config, "vision_config"), "deepstack_visual_indexes");
    hf_put_count(in, "n_deepstack_layers", value_count(layers));
}

const family FAMILY_QWEN3VL = {
    .architecture = "qwen3vl",
    .build = build_dense,
    .hf_types =
        (const hf_family[]){
            {
                .model_type = "qwen3_vl",
                .layout = &HF_USUAL_LAYOUT,
                .constraints = HF_USUAL_CONSTRAINTS,
                .traits = HF_ROPE_SECTIONS,
                .defaults = "{\"head_dim\": 128, \"rope_theta\": 500000}",
                .import = import_deepstack,
            },
            {0},
        },
};

const family FAMILY_QWEN3VLMOE = {
    .architecture = "qwen3vlmoe",
    .build = build_experts,
    .hf_types =
        (const hf_family[]){
            {
                .model_type = "qwen3_vl_moe",
                .layout = &HF_USUAL_LAYOUT,
                .constraints = QWEN3_CONSTRAINTS,
                .traits = HF_ROPE_SECTIONS | HF_ROUTED | HF_GATE_APART | HF_EXPERTS_EITHER_WAY,
                .defaults = "{\"rope_theta\": 500000}",
                .import = import_deepstack,
            },
            {0},
        },
};
