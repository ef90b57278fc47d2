/* llama.c: Llama, Mistral, Mixtral, Ministral 3 and SmolLM. GGUF orders their Q and K rows for
 * adjacent RoPE pairs. */
#include "model/families/family.h"

static const decoder_style STYLE = {
    .norm = NORM_RMS,
    .pairing = ROPE_ADJACENT,
    .activation = ACTIVATION_SILU,
    .gated = true,
};

static void build(builder *b, model_facts *facts) {
    decoder_style style = STYLE;
    style.experts = builder_count_or_zero(b, "expert_count", NO_LAYER) > 0;
    decoder_build(b, &style, facts);
}

static void build_smollm3(builder *b, model_facts *facts) {
    decoder_style style = STYLE;
    style.rope_gap_period = 4;
    decoder_build(b, &style, facts);
}

static void import_smollm3(hf_import *in) {
    const char *interval = "no_rope_layer_interval";
    hf_put_layer_numbers(in, "attention.rope_pattern", "no_rope_layers", true); /* 1 has RoPE */
    if (!value_is_set(value_get(in->config, "no_rope_layers")) &&
        hf_get_count(in, in->config, interval, 4) != 4) {
        hf_refuse(in, ERROR_UNSUPPORTED, interval, value_get(in->config, interval),
                  "not supported without no_rope_layers");
    }
}

static const hf_constraint SMOLLM3_CONSTRAINTS[] = {
    {"hidden_act", HF_SILU},
    {"partial_rotary_factor", "|1|1.0|"},
    {"use_sliding_window", "|false|"},
    {0},
};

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

const family FAMILY_MISTRAL3 = {
    .architecture = "mistral3",
    .build = build,
    .hf_types =
        (const hf_family[]){
            {
                .model_type = "ministral3",
                .layout = &HF_USUAL_LAYOUT,
                .constraints = HF_USUAL_CONSTRAINTS,
                .traits = HF_ADJACENT_PAIRS | HF_WINDOW | HF_TEMPERATURE,
                .defaults = "{\"head_dim\": 128, \"rms_norm_eps\": 1e-05}",
            },
            {0},
        },
};

const family FAMILY_SMOLLM3 = {
    .architecture = "smollm3",
    .build = build_smollm3,
    .hf_types =
        (const hf_family[]){
            {
                .model_type = "smollm3",
                .layout = &HF_USUAL_LAYOUT,
                .constraints = SMOLLM3_CONSTRAINTS,
                .traits = HF_ADJACENT_PAIRS,
                .defaults = "{\"rope_theta\": 2000000, \"tie_word_embeddings\": true}",
                .import = import_smollm3,
            },
            {0},
        },
};
