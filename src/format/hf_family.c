/* hf_family.c: the tables of the families that load from a Hugging Face folder. */
#include "format/hf_family.h"

static const hf_layout ROTARY_LAYOUT = {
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
            {"embed_tokens_per_layer", "per_layer_token_embd", HF_PLAIN},
            {"per_layer_model_projection", "per_layer_model_proj", HF_PLAIN},
            {"per_layer_projection_norm", "per_layer_proj_norm", HF_NORM},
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
            {0},
        },
    .layer_tensors.parameters =
        (const hf_tensor[]){
            {"self_attn.rotary_emb.inv_freq", NULL, HF_IGNORED},
            {"mlp.experts.gate_up_proj", "ffn_gate_up_exps.weight", HF_GATE_AND_UP},
            {"mlp.experts.down_proj", "ffn_down_exps.weight", HF_EXPERTS},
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
            {"quantization_config", ""},
            {"scale_attn_weights", "|true|"},
            {"scale_attn_by_inverse_layer_idx", "|false|"},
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

static const hf_names HYBRID_NAMES = {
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

static const hf_names GEMMA_NAMES = {
    .modules =
        (const hf_tensor[]){
            {"post_attention_layernorm", "post_attention_norm", HF_NORM},
            {"pre_feedforward_layernorm", "ffn_norm", HF_NORM},
            {"post_feedforward_layernorm", "post_ffw_norm", HF_NORM},
            {"post_feedforward_layernorm_1", "post_ffw_norm_1", HF_NORM},
            {"pre_feedforward_layernorm_2", "pre_ffw_norm_2", HF_NORM},
            {"post_feedforward_layernorm_2", "post_ffw_norm_2", HF_NORM},
            {"router.proj", "ffn_gate_inp", HF_PLAIN},
            {"per_layer_input_gate", "inp_gate", HF_PLAIN},
            {"per_layer_projection", "proj", HF_PLAIN},
            {"post_per_layer_input_norm", "post_norm", HF_NORM},
            {0},
        },
    .parameters =
        (const hf_tensor[]){
            {"layer_scalar", "layer_output_scale.weight", HF_PLAIN},
            {"router.scale", "ffn_gate_inp.scale", HF_PLAIN},
            {"router.per_expert_scale", "ffn_down_exps.scale", HF_PLAIN},
            {"experts.gate_up_proj", "ffn_gate_up_exps.weight", HF_GATE_AND_UP},
            {"experts.down_proj", "ffn_down_exps.weight", HF_EXPERTS},
            {0},
        },
};

static const hf_names GPT_OSS_NAMES = {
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

static const char SILU[] = "|\"silu\"|\"swish\"|";
static const char GELU[] = "|\"gelu_new\"|\"gelu_fast\"|\"gelu_pytorch_tanh\"|";

static const hf_constraint LLAMA_RULES[] = {
    {"hidden_act", SILU},
    {"partial_rotary_factor", "|1|1.0|"},
    {0},
};

static const hf_constraint QWEN_RULES[] = {
    {"hidden_act", SILU},
    {"norm_topk_prob", "|true|"},
    {"decoder_sparse_step", "|1|"},
    {"mlp_only_layers", "|[]|"},
    {"use_sliding_window", "|false|"},
    {"attn_output_gate", "|true|"},
    {"output_gate_type", SILU},
    {0},
};

static const hf_constraint GEMMA_RULES[] = {
    {"hidden_activation", GELU},
    {"attn_logit_softcapping", ""},
    {"use_bidirectional_attention", "|false|\"vision\"|"},
    {0},
};

static const hf_constraint GPT_OSS_RULES[] = {
    {"swiglu_limit", "|7|7.0|"},
    {"swiglu_alpha", "|1.702|"},
    {"partial_rotary_factor", "|1|1.0|"},
    {0},
};

static const hf_constraint GPT2_RULES[] = {{"activation_function", GELU}, {0}};

static const char QWEN2_DEFAULTS[] = "{\"sliding_window\": 4096, \"max_window_layers\": 28}";
static const char QWEN3_DEFAULTS[] =
    "{\"sliding_window\": 4096, \"max_window_layers\": 28, \"head_dim\": 128}";
static const char HYBRID_DEFAULTS[] =
    "{\"head_dim\": 256, \"partial_rotary_factor\": 0.25, \"full_attention_interval\": 4}";
static const char GEMMA3_DEFAULTS[] =
    "{\"tie_word_embeddings\": true, \"max_position_embeddings\": 131072, "
    "\"num_attention_heads\": 8, \"num_key_value_heads\": 4, \"head_dim\": 256, "
    "\"sliding_window_pattern\": 6, \"rope_theta\": 1000000, \"sliding_window\": 4096, "
    "\"query_pre_attn_scalar\": 256}";
#define GEMMA4_COMMON_DEFAULTS                                                                     \
    "\"tie_word_embeddings\": true, \"num_attention_heads\": 8, \"num_key_value_heads\": 4, "      \
    "\"head_dim\": 256, \"sliding_window_pattern\": 6, \"rope_theta\": 1000000, "                  \
    "\"rope_parameters\": {\"full_attention\": {\"rope_type\": \"proportional\", "                 \
    "\"partial_rotary_factor\": 0.25}}"
static const char GEMMA4_DEFAULTS[] =
    "{\"max_position_embeddings\": 131072, \"sliding_window\": 512, "
    "\"hidden_size_per_layer_input\": 256, " GEMMA4_COMMON_DEFAULTS "}";
static const char GEMMA4_UNIFIED_DEFAULTS[] =
    "{\"max_position_embeddings\": 262144, \"sliding_window\": 1024, " GEMMA4_COMMON_DEFAULTS "}";
static const char GPT_OSS_DEFAULTS[] =
    "{\"head_dim\": 64, \"rms_norm_eps\": 1e-05, \"sliding_window\": 128, "
    "\"sliding_window_pattern\": 2, \"rope_theta\": 150000, "
    "\"rope_parameters\": {\"rope_type\": \"yarn\", \"factor\": 32, \"truncate\": false, "
    "\"original_max_position_embeddings\": 4096}}";

enum {
    HYBRID = HF_DELTA_NET | HF_NORMS_LESS_ONE,
    QWEN35 = HYBRID | HF_TILED_HEADS | HF_ROPE_SECTIONS,
    QWEN_EXPERTS = HF_ROUTED | HF_SHARED_EXPERT,
    GEMMA = HF_WINDOW | HF_LOCAL_ROPE,
};

static const hf_family FAMILIES[] = {
    {"llama", "llama", &ROTARY_LAYOUT, LLAMA_RULES, NULL, HF_ADJACENT_PAIRS, "{}"},
    {"mistral", "llama", &ROTARY_LAYOUT, LLAMA_RULES, NULL, HF_ADJACENT_PAIRS | HF_WINDOW,
     "{\"sliding_window\": 4096}"},
    {"qwen2", "qwen2", &ROTARY_LAYOUT, LLAMA_RULES, NULL, HF_WINDOW_ON_REQUEST, QWEN2_DEFAULTS},
    {"qwen3", "qwen3", &ROTARY_LAYOUT, LLAMA_RULES, NULL, HF_WINDOW_ON_REQUEST, QWEN3_DEFAULTS},
    {"qwen3_moe", "qwen3moe", &ROTARY_LAYOUT, QWEN_RULES, NULL, HF_ROUTED | HF_GATE_APART,
     "{\"norm_topk_prob\": false}"},
    {"qwen3_next", "qwen3next", &ROTARY_LAYOUT, QWEN_RULES, &HYBRID_NAMES, HYBRID | QWEN_EXPERTS,
     HYBRID_DEFAULTS},
    {"qwen3_5", "qwen35", &ROTARY_LAYOUT, QWEN_RULES, &HYBRID_NAMES, QWEN35, HYBRID_DEFAULTS},
    {"qwen3_5_moe", "qwen35moe", &ROTARY_LAYOUT, QWEN_RULES, &HYBRID_NAMES, QWEN35 | QWEN_EXPERTS,
     HYBRID_DEFAULTS},
    {"gemma3", "gemma3", &ROTARY_LAYOUT, GEMMA_RULES, &GEMMA_NAMES, GEMMA | HF_NORMS_LESS_ONE,
     GEMMA3_DEFAULTS},
    {"gemma4", "gemma4", &ROTARY_LAYOUT, GEMMA_RULES, &GEMMA_NAMES, GEMMA | HF_WIDE_GLOBAL_HEADS,
     GEMMA4_DEFAULTS},
    {"gemma4_unified", "gemma4", &ROTARY_LAYOUT, GEMMA_RULES, &GEMMA_NAMES,
     GEMMA | HF_WIDE_GLOBAL_HEADS, GEMMA4_UNIFIED_DEFAULTS},
    {"gpt_oss", "gpt-oss", &ROTARY_LAYOUT, GPT_OSS_RULES, &GPT_OSS_NAMES, HF_WINDOW | HF_ROUTED,
     GPT_OSS_DEFAULTS},
    {"gpt2", "gpt2", &GPT2_LAYOUT, GPT2_RULES, NULL, 0, "{\"tie_word_embeddings\": true}"},
};

const hf_family *hf_family_named(str model_type) {
    str_strip_suffix(&model_type, "_text");
    for (size_t i = 0; i < COUNT_OF(FAMILIES); i++) {
        if (str_is(model_type, FAMILIES[i].model_type)) {
            return &FAMILIES[i];
        }
    }
    return NULL;
}

error_code hf_family_find(value config, const hf_family **out, error_info *err) {
    const value model_type = value_get(config, "model_type");
    if (model_type.kind != VALUE_STRING) {
        return error_set(err, ERROR_INPUT, "model_type is missing");
    }
    *out = hf_family_named(model_type.string);
    if (*out != NULL) {
        return ERROR_NONE;
    }
    error_format(err, "model_type \"%.64s\" is not supported, only %s", model_type.string.ptr,
                 FAMILIES[0].model_type);
    for (size_t i = 1; i < COUNT_OF(FAMILIES); i++) {
        error_format(err, "%s, %s", err->message, FAMILIES[i].model_type);
    }
    return ERROR_UNSUPPORTED;
}
