/* hf_family.c: the tables of the families that load from a Hugging Face folder. */
#include "format/hf_family.h"

static const hf_layout LLAMA_LAYOUT = {
    .settings =
        (const hf_setting[]){
            {"num_hidden_layers", "block_count", false, 0},
            {"max_position_embeddings", "context_length", false, 0},
            {"hidden_size", "embedding_length", false, 0},
            {"intermediate_size", "feed_forward_length", false, 0},
            {"num_attention_heads", "attention.head_count", false, 0},
            {"rms_norm_eps", "attention.layer_norm_rms_epsilon", true, 1e-6},
            {0},
        },
    .constraints =
        (const hf_constraint[]){
            {"hidden_act", "|\"silu\"|\"swish\"|"},
            {"quantization_config", ""},
            {"partial_rotary_factor", "|1|1.0|"},
            {"rope_interleaved", "|false|"},
            {0},
        },
    .body_prefix = "model.",
    .layer_prefix = "layers.",
    .tensors =
        (const hf_tensor[]){
            {"embed_tokens", "token_embd", HF_PLAIN},
            {"norm", "output_norm", HF_PLAIN},
            {"lm_head", "output", HF_PLAIN},
            {"rotary_emb.inv_freq", NULL, HF_IGNORED},
            {0},
        },
    .layer_tensors =
        (const hf_tensor[]){
            {"input_layernorm", "attn_norm", HF_PLAIN},
            {"self_attn.q_proj", "attn_q", HF_ROTATED},
            {"self_attn.k_proj", "attn_k", HF_ROTATED},
            {"self_attn.v_proj", "attn_v", HF_PLAIN},
            {"self_attn.o_proj", "attn_output", HF_PLAIN},
            {"self_attn.q_norm", "attn_q_norm", HF_PLAIN},
            {"self_attn.k_norm", "attn_k_norm", HF_PLAIN},
            {"self_attn.rotary_emb.inv_freq", NULL, HF_IGNORED},
            {"post_attention_layernorm", "ffn_norm", HF_PLAIN},
            {"mlp.gate_proj", "ffn_gate", HF_PLAIN},
            {"mlp.up_proj", "ffn_up", HF_PLAIN},
            {"mlp.down_proj", "ffn_down", HF_PLAIN},
            {0},
        },
    .has_rope = true,
};

static const hf_layout GPT2_LAYOUT = {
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
            {"activation_function", "|\"gelu_new\"|\"gelu_fast\"|\"gelu_pytorch_tanh\"|"},
            {"quantization_config", ""},
            {"scale_attn_weights", "|true|"},
            {"scale_attn_by_inverse_layer_idx", "|false|"},
            {0},
        },
    .body_prefix = "transformer.",
    .layer_prefix = "h.",
    .tensors =
        (const hf_tensor[]){
            {"wte", "token_embd", HF_PLAIN},
            {"wpe", "position_embd", HF_PLAIN},
            {"ln_f", "output_norm", HF_PLAIN},
            {"lm_head", "output", HF_PLAIN},
            {0},
        },
    .layer_tensors =
        (const hf_tensor[]){
            {"ln_1", "attn_norm", HF_PLAIN},
            {"attn.c_attn", "attn_qkv", HF_TRANSPOSED},
            {"attn.c_proj", "attn_output", HF_TRANSPOSED},
            {"attn", NULL, HF_IGNORED}, /* "attn.bias" is the causal mask */
            {"attn.masked_bias", NULL, HF_IGNORED},
            {"ln_2", "ffn_norm", HF_PLAIN},
            {"mlp.c_fc", "ffn_up", HF_TRANSPOSED},
            {"mlp.c_proj", "ffn_down", HF_TRANSPOSED},
            {0},
        },
    .tied_by_default = true,
};

static const hf_family FAMILIES[] = {
    {"llama", "llama", &LLAMA_LAYOUT, true, HF_WINDOW_NEVER, 0},
    {"mistral", "llama", &LLAMA_LAYOUT, true, HF_WINDOW_UNLESS_NULL, 0},
    {"qwen2", "qwen2", &LLAMA_LAYOUT, false, HF_WINDOW_ON_REQUEST, 0},
    {"qwen3", "qwen3", &LLAMA_LAYOUT, false, HF_WINDOW_ON_REQUEST, 128},
    {"gpt2", "gpt2", &GPT2_LAYOUT, false, HF_WINDOW_NEVER, 0},
};

error_code hf_family_find(value config, const hf_family **out, error_info *err) {
    const value model_type = value_get(config, "model_type");
    if (model_type.kind != VALUE_STRING) {
        return error_set(err, ERROR_INPUT, "model_type is missing");
    }
    for (size_t i = 0; i < COUNT_OF(FAMILIES); i++) {
        if (value_is_text(model_type, FAMILIES[i].model_type)) {
            *out = &FAMILIES[i];
            return ERROR_NONE;
        }
    }
    error_format(err, "model_type \"%.64s\" is not supported, only %s", model_type.string.ptr,
                 FAMILIES[0].model_type);
    for (size_t i = 1; i < COUNT_OF(FAMILIES); i++) {
        error_format(err, "%s, %s", err->message, FAMILIES[i].model_type);
    }
    return ERROR_UNSUPPORTED;
}
