/* nemotron.c: Nemotron-H, Nemotron Nano 2 and Nemotron 3. A layer has just one part: Mamba-2,
 * attention without RoPE, or a feed-forward without a gate. */
#include "model/families/family.h"

/* In the larger models, the routed experts work on a narrower width than the residual's. */
static void emit_experts(const decoder *d, size_t layer) {
    const destination to = added_to(d->residual);
    const size_t width = builder_count_or_zero(d->b, "moe_latent_size", NO_LAYER);
    const operand scores = feed_forward_emit_router(d, layer, d->normed);
    if (width == 0) {
        feed_forward_emit_shared(d, layer, to);
        feed_forward_emit_experts(d, layer, scores, to);
        return;
    }
    decoder narrow = *d;
    narrow.normed = builder_operand(d->b, d->branch_buffer, 0, width);
    narrow.residual = builder_operand(d->b, d->branch_buffer, width, width);
    decoder_emit_matmul(d, layer, "ffn_latent_down", into(narrow.normed), d->normed);
    feed_forward_emit_shared(d, layer, to);
    feed_forward_emit_experts(&narrow, layer, scores, into(narrow.residual));
    decoder_emit_matmul(d, layer, "ffn_latent_up", to, narrow.residual);
}

static void emit_branches(decoder *d, size_t layer) {
    const destination to = added_to(d->residual);
    if (builder_peek(d->b, layer, "nextn.eh_proj") != NULL) { /* an MTP head has two parts */
        attention_emit(d, layer, to);
        decoder_emit_norm(d, layer, "post_attention_norm", into(d->normed), d->residual);
    } else if (builder_count_or_zero(d->b, "feed_forward_length", layer) == 0) {
        if (builder_count_or_zero(d->b, "attention.head_count_kv", layer) == 0) {
            mamba_emit(d, layer, to);
        } else {
            attention_emit(d, layer, to);
        }
        d->carried = d->residual;
        decoder_emit_midpoint(d, layer);
        return;
    }
    d->carried = d->normed;
    decoder_emit_midpoint(d, layer);
    if (builder_count_or_zero(d->b, "expert_count", NO_LAYER) > 0) {
        emit_experts(d, layer);
    } else {
        feed_forward_emit_dense(d, layer, to);
    }
}

static void build(builder *b, model_facts *facts) {
    const decoder_style style = {
        .norm = NORM_RMS,
        .epsilon = builder_real_or_zero(b, "attention.layer_norm_epsilon"),
        .rope_gap_period = 1,
        .activation = ACTIVATION_SQUARED_RELU,
        .experts = true,
        .sigmoid_routing = true,
        .raw_routing = true,
        .has_mtp = true,
        .emit_branches = emit_branches,
    };
    decoder_build(b, &style, facts);
}

static const hf_layout LAYOUT = {
    .settings =
        (const hf_setting[]){
            {"max_position_embeddings", "context_length", false, 4096},
            {"hidden_size", "embedding_length", false, 0},
            {"num_attention_heads", "attention.head_count", false, 0},
            {"layer_norm_epsilon", "attention.layer_norm_rms_epsilon", true, 1e-5},
            {"layer_norm_epsilon", "attention.layer_norm_epsilon", true, 1e-5},
            {0},
        },
    .constraints =
        (const hf_constraint[]){
            {"quantization_config", ""},
            {"block_configs", ""},
            {"mlp_hidden_act", "|\"relu2\"|"},
            {"mamba_hidden_act", HF_SILU},
            {0},
        },
    .body_prefix = "backbone.",
    .layer_prefix = "layers.",
    .tensors.modules =
        (const hf_tensor[]){
            {"embeddings", "token_embd", HF_PLAIN},
            {"norm_f", "output_norm", HF_NORM},
            {"lm_head", "output", HF_PLAIN},
            {0},
        },
    .layer_tensors.modules =
        (const hf_tensor[]){
            {"norm", "attn_norm", HF_NORM},
            {"mixer.in_proj", "ssm_in", HF_PLAIN},
            {"mixer.conv1d", "ssm_conv1d", HF_DEPTHWISE},
            {"mixer.norm", "ssm_norm", HF_GROUP_NORM},
            {"mixer.out_proj", "ssm_out", HF_PLAIN},
            {"mixer.q_proj", "attn_q", HF_ROTATED},
            {"mixer.k_proj", "attn_k", HF_ROTATED},
            {"mixer.v_proj", "attn_v", HF_PLAIN},
            {"mixer.o_proj", "attn_output", HF_PLAIN},
            {"mixer.up_proj", "ffn_up", HF_PLAIN},
            {"mixer.down_proj", "ffn_down", HF_PLAIN},
            {"mixer.gate", "ffn_gate_inp", HF_PLAIN},
            {"mixer.experts.#.up_proj", "ffn_up_exps", HF_ONE_EXPERT},
            {"mixer.experts.#.down_proj", "ffn_down_exps", HF_ONE_EXPERT},
            {"mixer.shared_experts.up_proj", "ffn_up_shexp", HF_PLAIN},
            {"mixer.shared_experts.down_proj", "ffn_down_shexp", HF_PLAIN},
            {"mixer.fc1_latent_proj", "ffn_latent_down", HF_PLAIN},
            {"mixer.fc2_latent_proj", "ffn_latent_up", HF_PLAIN},
            {0},
        },
    .layer_tensors.parameters =
        (const hf_tensor[]){
            {"mixer.conv1d.bias", "ssm_conv1d.bias", HF_PLAIN},
            {"mixer.dt_bias", "ssm_dt.bias", HF_PLAIN},
            {"mixer.A_log", "ssm_a", HF_LOG_COLUMN},
            {"mixer.D", "ssm_d", HF_COLUMN},
            {"mixer.gate.e_score_correction_bias", "exp_probs_b.bias", HF_PLAIN},
            {"mixer.experts.up_proj", "ffn_up_exps.weight", HF_EXPERTS},
            {"mixer.experts.down_proj", "ffn_down_exps.weight", HF_EXPERTS},
            {0},
        },
};

static const char DEFAULTS[] = "{\"num_key_value_heads\": 8, \"scoring_func\": \"sigmoid\", "
                               "\"n_shared_experts\": 1}";

const family FAMILY_NEMOTRON_H = {
    .architecture = "nemotron_h",
    .build = build,
    .hf_types =
        (const hf_family[]){
            {
                .model_type = "nemotron_h",
                .layout = &LAYOUT,
                .traits = HF_MAMBA | HF_ADJACENT_PAIRS | HF_ROUTER_SETTINGS,
                .defaults = DEFAULTS,
            },
            {0},
        },
};

/* Its folders have the same `model_type`. */
const family FAMILY_NEMOTRON_H_MOE = {
    .architecture = "nemotron_h_moe",
    .build = build,
    .hf_types = (const hf_family[]){{0}},
};
