/* glm5.c: the GLM models whose latent attention reads what an indexer chooses. GLM-5.3-Flash has
 * KDA in most layers, hyper-connections and no RoPE. GLM-5 to 5.3 are otherwise DeepSeek V3. */
#include "model/families/family.h"

/* From GLM-5.2 on, which has this context, four layers share a choice. */
enum { SHARING_CONTEXT = 1 << 20, SHARING_LAYERS = 4 };

static const decoder_style SPARSE = {
    .norm = NORM_RMS,
    .pairing = ROPE_ADJACENT,
    .latent = true,
    .indexed = true,
    .activation = ACTIVATION_SILU,
    .gated = true,
    .experts = true,
    .sigmoid_routing = true,
    .raw_routing = true,
    .has_mtp = true,
};

static void build_dsa(builder *b, model_facts *facts) {
    decoder_style style = SPARSE;
    if (builder_count(b, "context_length", NO_LAYER, 0) >= SHARING_CONTEXT) {
        style.indexer_period = SHARING_LAYERS;
    }
    decoder_build(b, &style, facts);
}

static void emit_mixer(decoder *d, size_t layer, destination to) {
    if (delta_net_has_layer(d, layer)) {
        kda_emit(d, layer, to);
    } else {
        attention_emit(d, layer, to);
    }
}

static void build_next(builder *b, model_facts *facts) {
    decoder_style style = SPARSE;
    style.rope_gap_period = 1;
    style.recurrent = style.clamped = true;
    style.hyper_connections = style.mtp_without_streams = true;
    style.emit_mixer = emit_mixer;
    decoder_build(b, &style, facts);
}

static const hf_names INDEXER_NAMES = {
    .modules =
        (const hf_tensor[]){
            {"self_attn.indexer.wq_b", "indexer.attn_q_b", HF_PLAIN},
            {"self_attn.indexer.wk", "indexer.attn_k", HF_PLAIN},
            {"self_attn.indexer.k_norm", "indexer.k_norm", HF_NORM},
            {"self_attn.indexer.weights_proj", "indexer.proj", HF_PLAIN},
            {0},
        },
    .more = &HF_LATENT_NAMES,
};

static const hf_names NEXT_NAMES = {
    .modules =
        (const hf_tensor[]){
            {"self_attn.q_conv1d", "ssm_conv1d_q", HF_TAPS},
            {"self_attn.k_conv1d", "ssm_conv1d_k", HF_TAPS},
            {"self_attn.v_conv1d", "ssm_conv1d_v", HF_TAPS},
            {"self_attn.f_a_proj", "ssm_f_a", HF_PLAIN},
            {"self_attn.f_b_proj", "ssm_f_b", HF_PLAIN},
            {"self_attn.g_a_proj", "ssm_g_a", HF_PLAIN},
            {"self_attn.g_b_proj", "ssm_g_b", HF_PLAIN},
            {"self_attn.b_proj", "ssm_beta", HF_PLAIN},
            {"self_attn.o_norm", "ssm_norm", HF_NORM},
            {0},
        },
    .parameters =
        (const hf_tensor[]){
            {"self_attn.A_log", "ssm_a", HF_LOG_VALUES},
            {"self_attn.dt_bias", "ssm_dt.bias", HF_PLAIN},
            {"self_attn.indexer.index_kpool_compress_gate", "indexer_compressor_gate.weight",
             HF_PLAIN},
            {"self_attn.indexer.index_kpool_compress_ape", "indexer_compressor_ape.weight",
             HF_PLAIN},
            {0},
        },
    .more = &INDEXER_NAMES,
    .others = &HF_HYPER_CONNECTION_NAMES,
};

static void import_next(hf_import *in) {
    hf_import_indexer(in);
    hf_import_index_pools(in);
    hf_import_kda(in);
    hf_import_hyper_connections(in);
    hf_import_swiglu_limit(in);
}

static const hf_constraint CONSTRAINTS[] = {
    {"hidden_act", HF_SILU},
    {"scoring_func", "|\"sigmoid\"|"},
    {"topk_method", "|\"noaux_tc\"|"},
    {"moe_layer_freq", "|1|"},
    {"rope_interleave", "|true|"},
    {"indexer_rope_interleave", "|true|"},
    {"index_kpool_always_select_tail", "|true|"},
    {"mhc", "|true|"},
    {0},
};

#define DEFAULTS                                                                                   \
    "\"scoring_func\": \"sigmoid\", \"n_shared_experts\": 1, \"routed_scaling_factor\": 2.5, "     \
    "\"first_k_dense_replace\": 3, \"rms_norm_eps\": 1e-05"

enum { TRAITS = HF_LATENT | HF_ROUTED | HF_ROUTER_SETTINGS | HF_MTP_LAYERS | HF_GATE_APART };

const family FAMILY_GLM_DSA = {
    .architecture = "glm-dsa",
    .build = build_dsa,
    .hf_types =
        (const hf_family[]){
            {
                .model_type = "glm_moe_dsa",
                .layout = &HF_USUAL_LAYOUT,
                .constraints = CONSTRAINTS,
                .layer_tensors = &INDEXER_NAMES,
                .traits = TRAITS,
                .defaults = "{" DEFAULTS "}",
                .import = hf_import_indexer,
            },
            {0},
        },
};

const family FAMILY_GLM5_NEXT = {
    .architecture = "glm5-next",
    .build = build_next,
    .hf_types =
        (const hf_family[]){
            {
                .model_type = "glm5_next",
                .layout = &HF_USUAL_LAYOUT,
                .constraints = CONSTRAINTS,
                .layer_tensors = &NEXT_NAMES,
                .traits = TRAITS,
                .defaults = "{" DEFAULTS ", \"qk_rope_head_dim\": 0, \"swiglu_limit\": 10.0, "
                            "\"linear_lower_bound\": -5.0}",
                .import = import_next,
            },
            {0},
        },
};
