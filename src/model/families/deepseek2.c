/* deepseek2.c: the models with latent attention: DeepSeek V2 and V3, Kimi K2, GLM-4.7-Flash and
 * Mistral Small 4. */
#include "model/families/family.h"

static void build(builder *b, model_facts *facts) {
    /* Early files of GLM-4.7-Flash do not name their function. Only a sigmoid comes with a bias. */
    const size_t first_routed = builder_count_or_zero(b, "leading_dense_block_count", NO_LAYER);
    const size_t n_experts = builder_count_or_zero(b, "expert_count", NO_LAYER);
    const decoder_style style = {
        .norm = NORM_RMS,
        .pairing = ROPE_ADJACENT,
        .latent = true,
        .activation = ACTIVATION_SILU,
        .gated = true,
        .experts = n_experts > 0,
        .sigmoid_routing = builder_bias(b, first_routed, "exp_probs_b", n_experts) != NULL,
        .raw_routing = true,
        .experts_overflow_f16 = strcmp(facts->architecture, "mistral4") == 0,
        .has_mtp = true,
    };
    decoder_build(b, &style, facts);
}

const hf_names HF_LATENT_NAMES = {
    .modules =
        (const hf_tensor[]){
            {"self_attn.q_a_proj", "attn_q_a", HF_PLAIN},
            {"self_attn.q_a_layernorm", "attn_q_a_norm", HF_NORM},
            {"self_attn.q_b_proj", "attn_q_b", HF_PLAIN},
            {"self_attn.kv_a_proj_with_mqa", "attn_kv_a_mqa", HF_PLAIN},
            {"self_attn.kv_a_layernorm", "attn_kv_a_norm", HF_NORM},
            {0},
        },
    .parameters = (const hf_tensor[]){{"self_attn.kv_b_proj.weight", NULL, HF_LATENT_HEADS}, {0}},
};

/* V2's larger models rank a group by its best expert alone. */
static const hf_constraint SOFTMAX_CONSTRAINTS[] = {
    {"hidden_act", HF_SILU},
    {"scoring_func", "|\"softmax\"|"},
    {"topk_method", "|\"greedy\"|"},
    {"n_group", "|1|"},
    {"moe_layer_freq", "|1|"},
    {"rope_interleave", "|true|"},
    {0},
};

static const char V2_DEFAULTS[] = "{\"n_shared_experts\": 2, \"norm_topk_prob\": false}";
static const char V3_DEFAULTS[] =
    "{\"scoring_func\": \"sigmoid\", \"n_shared_experts\": 1, \"routed_scaling_factor\": 2.5, "
    "\"n_group\": 8, \"topk_group\": 4, \"first_k_dense_replace\": 3}";
static const char GLM_DEFAULTS[] =
    "{\"scoring_func\": \"sigmoid\", \"n_shared_experts\": 1, \"routed_scaling_factor\": 1.8, "
    "\"first_k_dense_replace\": 1, \"rms_norm_eps\": 1e-05}";

enum { TRAITS = HF_LATENT | HF_ROUTED | HF_ROUTER_SETTINGS | HF_MTP_LAYERS };

const family FAMILY_DEEPSEEK2 = {
    .architecture = "deepseek2",
    .build = build,
    .hf_types =
        (const hf_family[]){
            {
                .model_type = "deepseek_v2",
                .layout = &HF_USUAL_LAYOUT,
                .constraints = SOFTMAX_CONSTRAINTS,
                .layer_tensors = &HF_LATENT_NAMES,
                .traits = TRAITS,
                .defaults = V2_DEFAULTS,
            },
            {
                .model_type = "deepseek_v3",
                .layout = &HF_USUAL_LAYOUT,
                .constraints = HF_SIGMOID_CONSTRAINTS,
                .layer_tensors = &HF_LATENT_NAMES,
                .traits = TRAITS,
                .defaults = V3_DEFAULTS,
            },
            {
                .model_type = "kimi_k2",
                .layout = &HF_USUAL_LAYOUT,
                .constraints = HF_SIGMOID_CONSTRAINTS,
                .layer_tensors = &HF_LATENT_NAMES,
                .traits = TRAITS,
                .defaults = V3_DEFAULTS,
            },
            {
                .model_type = "glm4_moe_lite",
                .layout = &HF_USUAL_LAYOUT,
                .constraints = HF_SIGMOID_CONSTRAINTS,
                .layer_tensors = &HF_LATENT_NAMES,
                .traits = TRAITS,
                .defaults = GLM_DEFAULTS,
            },
            {0},
        },
};

const family FAMILY_MISTRAL4 = {
    .architecture = "mistral4",
    .build = build,
    .hf_types =
        (const hf_family[]){
            {
                .model_type = "mistral4",
                .layout = &HF_USUAL_LAYOUT,
                .constraints = SOFTMAX_CONSTRAINTS,
                .layer_tensors = &HF_LATENT_NAMES,
                .traits = TRAITS | HF_TEMPERATURE,
                .defaults = "{\"n_shared_experts\": 1}",
            },
            {0},
        },
};
