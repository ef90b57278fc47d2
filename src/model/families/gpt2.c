/* gpt2.c: GPT-2. Its files have a fused attn_qkv, and biases everywhere. */
#include "model/families/family.h"

static void build(builder *b, model_facts *facts) {
    static const decoder_style style = {
        .norm = NORM_LAYER,
        .learned_positions = true,
        .activation = ACTIVATION_GELU,
    };
    decoder_build(b, &style, facts);
}

static const hf_layout LAYOUT = {
    .settings =
        (const hf_setting[]){
            {"n_layer", "block_count", false, 0},
            {"n_positions", "context_length", false, 0},
            {"n_embd", "embedding_length", false, 0},
            {"n_head", "attention.head_count", false, 0},
            {"layer_norm_epsilon", "attention.layer_norm_epsilon", true, 1e-5},
            {0},
        },
    .constraints =
        (const hf_constraint[]){
            {"quantization_config", ""},
            {"scale_attn_weights", "|true|"},
            {"scale_attn_by_inverse_layer_idx", "|false|"},
            {"activation_function", HF_GELU},
            {0},
        },
    .body_prefix = "transformer.",
    .layer_prefix = "h.",
    .tensors.modules =
        (const hf_tensor[]){
            {"wte", "token_embd", HF_PLAIN},
            {"wpe", "position_embd", HF_PLAIN},
            {"ln_f", "output_norm", HF_NORM},
            {"lm_head", "output", HF_PLAIN},
            {0},
        },
    .layer_tensors.modules =
        (const hf_tensor[]){
            {"ln_1", "attn_norm", HF_NORM},
            {"attn.c_attn", "attn_qkv", HF_TRANSPOSED},
            {"attn.c_proj", "attn_output", HF_TRANSPOSED},
            {"ln_2", "ffn_norm", HF_NORM},
            {"mlp.c_fc", "ffn_up", HF_TRANSPOSED},
            {"mlp.c_proj", "ffn_down", HF_TRANSPOSED},
            {0},
        },
    .layer_tensors.parameters =
        (const hf_tensor[]){
            {"attn.bias", NULL, HF_IGNORED}, /* the causal mask */
            {"attn.masked_bias", NULL, HF_IGNORED},
            {0},
        },
};

const family FAMILY_GPT2 = {
    .architecture = "gpt2",
    .build = build,
    .hf_types =
        (const hf_family[]){
            {
                .model_type = "gpt2",
                .layout = &LAYOUT,
                .defaults = "{\"tie_word_embeddings\": true}",
            },
            {0},
        },
};
