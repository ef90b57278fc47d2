/* family.c: the settings and names that most of transformers' decoders share, and the look-up
 * of a `model_type`. */
#include "format/hf/family.h"

const hf_layout HF_USUAL_LAYOUT = {
    .settings =
        (const hf_setting[]){
            {"num_hidden_layers", "block_count", false, 0},
            {"max_position_embeddings", "context_length", false, 0},
            {"hidden_size", "embedding_length", false, 0},
            {"num_attention_heads", "attention.head_count", false, 0},
            {"rms_norm_eps", "attention.layer_norm_rms_epsilon", true, 1e-6},
            {0},
        },
    .constraints =
        (const hf_constraint[]){
            {"quantization_config", ""},
            {"rope_interleaved", "|false|"},
            {0},
        },
    .body_prefix = "model.",
    .layer_prefix = "layers.",
    .tensors.modules =
        (const hf_tensor[]){
            {"embed_tokens", "token_embd", HF_PLAIN},
            {"norm", "output_norm", HF_NORM},
            {"lm_head", "output", HF_PLAIN},
            {0},
        },
    .tensors.parameters = (const hf_tensor[]){{"rotary_emb.inv_freq", NULL, HF_IGNORED}, {0}},
    .layer_tensors.modules =
        (const hf_tensor[]){
            {"input_layernorm", "attn_norm", HF_NORM},
            {"self_attn.q_proj", "attn_q", HF_ROTATED},
            {"self_attn.k_proj", "attn_k", HF_ROTATED},
            {"self_attn.v_proj", "attn_v", HF_PLAIN},
            {"self_attn.o_proj", "attn_output", HF_PLAIN},
            {"self_attn.q_norm", "attn_q_norm", HF_NORM},
            {"self_attn.k_norm", "attn_k_norm", HF_NORM},
            {"post_attention_layernorm", "ffn_norm", HF_NORM},
            {"mlp.gate_proj", "ffn_gate", HF_PLAIN},
            {"mlp.up_proj", "ffn_up", HF_PLAIN},
            {"mlp.down_proj", "ffn_down", HF_PLAIN},
            {"mlp.gate", "ffn_gate_inp", HF_PLAIN},
            {"mlp.experts.#.gate_proj", "ffn_gate_exps", HF_ONE_EXPERT},
            {"mlp.experts.#.up_proj", "ffn_up_exps", HF_ONE_EXPERT},
            {"mlp.experts.#.down_proj", "ffn_down_exps", HF_ONE_EXPERT},
            {"mlp.shared_experts.gate_proj", "ffn_gate_shexp", HF_PLAIN},
            {"mlp.shared_experts.up_proj", "ffn_up_shexp", HF_PLAIN},
            {"mlp.shared_experts.down_proj", "ffn_down_shexp", HF_PLAIN},
            {"block_sparse_moe.gate", "ffn_gate_inp", HF_PLAIN},
            {"block_sparse_moe.experts.#.w1", "ffn_gate_exps", HF_ONE_EXPERT},
            {"block_sparse_moe.experts.#.w3", "ffn_up_exps", HF_ONE_EXPERT},
            {"block_sparse_moe.experts.#.w2", "ffn_down_exps", HF_ONE_EXPERT},
            {0},
        },
    .layer_tensors.parameters =
        (const hf_tensor[]){
            {"self_attn.rotary_emb.inv_freq", NULL, HF_IGNORED},
            {"mlp.gate.e_score_correction_bias", "exp_probs_b.bias", HF_PLAIN},
            {"mlp.experts.gate_up_proj", "ffn_gate_up_exps.weight", HF_GATE_AND_UP},
            {"mlp.experts.down_proj", "ffn_down_exps.weight", HF_EXPERTS},
            {0},
        },
    .has_rope = true,
};

const hf_constraint HF_USUAL_CONSTRAINTS[] = {
    {"hidden_act", HF_SILU},
    {"partial_rotary_factor", "|1|1.0|"},
    {0},
};

const hf_constraint HF_SIGMOID_CONSTRAINTS[] = {
    {"hidden_act", HF_SILU},
    {"scoring_func", "|\"sigmoid\"|"},
    {"topk_method", "|\"noaux_tc\"|"},
    {"moe_layer_freq", "|1|"},
    {"moe_apply_router_weight_on_input", "|false|"},
    {"moe_router_logit_softcapping", "|0|0.0|"},
    {"rope_interleave", "|true|"},
    {0},
};

error_code hf_family_find(hf_family_table *families, value model_type, hf_family *out,
                          error_info *err) {
    if (model_type.kind != VALUE_STRING) {
        return error_set(err, ERROR_INPUT, "model_type is missing");
    }
    str name = model_type.string;
    str_strip_suffix(&name, "_text");
    for (size_t i = 0; families(i).model_type != NULL; i++) {
        if (str_is(name, families(i).model_type)) {
            *out = families(i);
            return ERROR_NONE;
        }
    }
    error_format(err, "model_type \"%.64s\" is not supported, only %s", model_type.string.ptr,
                 families(0).model_type);
    for (size_t i = 1; families(i).model_type != NULL; i++) {
        error_format(err, "%s, %s", err->message, families(i).model_type);
    }
    return ERROR_UNSUPPORTED;
}
