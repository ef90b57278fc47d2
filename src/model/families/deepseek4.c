/* deepseek4.c: DeepSeek V4. It has hyper-connections and compressed attention, and its first layers
 * take their experts from a table. */
#include "model/families/family.h"

static void emit_mixer(decoder *d, size_t layer, destination to) {
    /* Only the rows of images would be routed by this. */
    builder_optional(d->b, layer, "exp_probs_b_vl.bias",
                     builder_count(d->b, "expert_count", NO_LAYER, 0));
    /* Files may have the scales of a cache under these names. */
    builder_skip_weight(d->b, layer, "attn_k");
    builder_skip_weight(d->b, layer, "attn_v");
    compressed_attention_emit(d, layer, to);
}

static void build(builder *b, model_facts *facts) {
    static const decoder_style style = {
        .norm = NORM_RMS,
        .pairing = ROPE_ADJACENT,
        .compressed = true,
        .hyper_connections = true,
        .activation = ACTIVATION_SILU,
        .gated = true,
        .clamped = true,
        .experts = true,
        .has_mtp = true,
        .emit_mixer = emit_mixer,
    };
    decoder_build(b, &style, facts);
}

static const hf_names NAMES = {
    .modules =
        (const hf_tensor[]){{"embed", "token_embd", HF_PLAIN}, {"head", "output", HF_PLAIN}, {0}},
    .parameters =
        (const hf_tensor[]){
            {"hc_head_fn", "output_hc_fn.weight", HF_PLAIN},
            {"hc_head_base", "output_hc_base.weight", HF_PLAIN},
            {"hc_head_scale", "output_hc_scale.weight", HF_PLAIN},
            /* As transformers saves them. */
            {"hc_head.hc_fn", "output_hc_fn.weight", HF_PLAIN},
            {"hc_head.hc_base", "output_hc_base.weight", HF_PLAIN},
            {"hc_head.hc_scale", "output_hc_scale.weight", HF_PLAIN},
            {0},
        },
};

static const hf_names LAYER_NAMES = {
    .modules =
        (const hf_tensor[]){
            {"attn_norm", "attn_norm", HF_NORM},
            {"attn.wq_a", "attn_q_a", HF_PLAIN},
            {"attn.q_norm", "attn_q_a_norm", HF_NORM},
            {"attn.wq_b", "attn_q_b", HF_PLAIN},
            {"attn.wkv", "attn_kv", HF_PLAIN},
            {"attn.kv_norm", "attn_kv_a_norm", HF_NORM},
            {"attn.norm", "attn_kv_a_norm", HF_NORM}, /* likewise */
            {"attn.wo_a", "attn_output_a", HF_PLAIN},
            {"attn.wo_b", "attn_output_b", HF_PLAIN},
            {"attn.compressor.wkv", "attn_compressor_kv", HF_PLAIN},
            {"attn.compressor.wgate", "attn_compressor_gate", HF_PLAIN},
            {"attn.compressor.norm", "attn_compressor_norm", HF_NORM},
            {"attn.indexer.wq_b", "indexer.attn_q_b", HF_PLAIN},
            {"attn.indexer.weights_proj", "indexer.proj", HF_PLAIN},
            {"attn.indexer.compressor.wkv", "indexer_compressor_kv", HF_PLAIN},
            {"attn.indexer.compressor.wgate", "indexer_compressor_gate", HF_PLAIN},
            {"attn.indexer.compressor.norm", "indexer_compressor_norm", HF_NORM},
            {"ffn_norm", "ffn_norm", HF_NORM},
            {"ffn.gate", "ffn_gate_inp", HF_PLAIN},
            {"ffn.experts.#.w1", "ffn_gate_exps", HF_ONE_EXPERT},
            {"ffn.experts.#.w3", "ffn_up_exps", HF_ONE_EXPERT},
            {"ffn.experts.#.w2", "ffn_down_exps", HF_ONE_EXPERT},
            {"ffn.shared_experts.w1", "ffn_gate_shexp", HF_PLAIN},
            {"ffn.shared_experts.w3", "ffn_up_shexp", HF_PLAIN},
            {"ffn.shared_experts.w2", "ffn_down_shexp", HF_PLAIN},
            {0},
        },
    .parameters =
        (const hf_tensor[]){
            {"attn.attn_sink", "attn_sinks.weight", HF_PLAIN},
            {"attn.compressor.ape", "attn_compressor_ape.weight", HF_PLAIN},
            {"attn.indexer.compressor.ape", "indexer_compressor_ape.weight", HF_PLAIN},
            {"ffn.gate.bias", "exp_probs_b.bias", HF_PLAIN},
            {"ffn.gate.tid2eid", "ffn_gate_tid2eid.weight", HF_INTEGERS},
            {"ffn.experts.#.w1.scale", "ffn_gate_exps.weight", HF_ONE_MXFP4_EXPONENTS},
            {"ffn.experts.#.w3.scale", "ffn_up_exps.weight", HF_ONE_MXFP4_EXPONENTS},
            {"ffn.experts.#.w2.scale", "ffn_down_exps.weight", HF_ONE_MXFP4_EXPONENTS},
            {0},
        },
    .more = &HF_HYPER_CONNECTION_NAMES,
};

static const hf_constraint CONSTRAINTS[] = {
    {"hidden_act", HF_SILU},
    {"scoring_func", "|\"sqrtsoftplus\"|"},
    {"norm_topk_prob", "|true|"},
    {"n_shared_experts", "|1|"},
    {"num_key_value_heads", "|1|"},
    {"attention_factor", "|1|1.0|"},
    {"expert_dtype", "|\"fp4\"|\"fp8\"|"},
    {"compress_rate_csa", "|4|"},
    {"compress_rate_hca", "|128|"},
    {"compressed_sparse_attention", "|4|"},
    {"heavily_compressed_attention", "|128|"},
    {0},
};

const family FAMILY_DEEPSEEK4 = {
    .architecture = "deepseek4",
    .build = build,
    .hf_types =
        (const hf_family[]){
            {
                .model_type = "deepseek_v4",
                .layout = &HF_USUAL_LAYOUT,
                .constraints = CONSTRAINTS,
                .tensors = &NAMES,
                .layer_tensors = &LAYER_NAMES,
                .traits = HF_ROUTED | HF_PLAIN_SCALES,
                .defaults = "{\"head_dim\": 512, \"num_key_value_heads\": 1, \"swiglu_limit\": 10}",
                .import = hf_import_compressed,
            },
            {0},
        },
};
