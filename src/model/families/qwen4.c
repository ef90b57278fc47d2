/* qwen4.c: Qwen4 and Qwen3.8-Flash-Next. They are Qwen3.5 with experts, but have several residual
 * streams, attend to the blocks that an indexer chooses, and embed n-grams. */
#include "format/hf/import.h"
#include "model/families/qwen3.h"

static void emit_prelude(decoder *d) {
    streams_emit_copies(d);
}

static void build(builder *b, model_facts *facts) {
    const decoder_style style = {
        .norm = NORM_RMS,
        .pairing = ROPE_HALVES,
        .head_norms = true,
        .gated_heads = true,
        .recurrent = true,
        .heads_tiled = true,
        .sigmoid_gate = !builder_flag(b, "ssm.silu_gate", false),
        .streams = true,
        .has_mtp = true,
        .activation = ACTIVATION_SILU,
        .gated = true,
        .experts = true,
        .shared_expert = true,
        .emit_prelude = emit_prelude,
    };
    decoder_build(b, &style, facts);
}

static const hf_names NAMES = {
    .modules =
        (const hf_tensor[]){
            {"hyper_connection_mixer.hc_norm", "output_hc_norm", HF_NORM},
            {"hyper_connection_mixer.input_mix_weight_down", "output_hc_down", HF_PLAIN},
            {"hyper_connection_mixer.input_mix_weight_up", "output_hc_up", HF_PLAIN},
            {0},
        },
};

static const hf_names LAYER_NAMES = {
    .modules =
        (const hf_tensor[]){
            {"attn_hyper_connection.hc_norm", "hc_attn_norm", HF_NORM},
            {"attn_hyper_connection.input_mix_weight_down", "hc_attn_down", HF_PLAIN},
            {"attn_hyper_connection.input_mix_weight_up", "hc_attn_up", HF_PLAIN},
            {"attn_hyper_connection.block_inject_weight", "hc_attn_inject", HF_PLAIN},
            {"mlp_hyper_connection.hc_norm", "hc_ffn_norm", HF_NORM},
            {"mlp_hyper_connection.input_mix_weight_down", "hc_ffn_down", HF_PLAIN},
            {"mlp_hyper_connection.input_mix_weight_up", "hc_ffn_up", HF_PLAIN},
            {"mlp_hyper_connection.block_inject_weight", "hc_ffn_inject", HF_PLAIN},
            {"self_attn.indexer.index_qk_proj", NULL, HF_INDEX_QK},
            {"self_attn.indexer.q_layernorm", "indexer.q_norm", HF_NORM},
            {"self_attn.indexer.k_layernorm", "indexer.k_norm", HF_NORM},
            {"ple.ple_embedding.ngram_embedding.shard_#", NULL, HF_TABLE_SHARD},
            {"ple.ple_embedding.ngram_embedding", NULL, HF_TABLE_SHARD},
            {"ple.key_proj", "ple_key", HF_PLAIN},
            {"ple.value_proj", "ple_value", HF_PLAIN},
            {"ple.norm_key", "ple_norm_key", HF_NORM},
            {"ple.norm_query", "ple_norm_query", HF_NORM},
            {"ple.norm_conv", "ple_norm_conv", HF_NORM},
            {"ple.conv1d", "ple_conv1d", HF_DEPTHWISE},
            {0},
        },
    .parameters =
        (const hf_tensor[]){
            {"ple.ple_embedding.layer_multipliers", "ple.layer_multipliers", HF_KEY_INTEGERS},
            {"ple.ple_embedding.ngram_heads_offsets", "ple.head_offsets", HF_KEY_INTEGERS},
            {"ple.ple_embedding.ngram_heads_vocab_sizes", "ple.head_vocab_sizes", HF_KEY_INTEGERS},
            {0},
        },
    .more = &QWEN35_LAYER_NAMES,
};

static const hf_constraint CONSTRAINTS[] = {
    {"hidden_act", HF_SILU},        {"norm_topk_prob", "|true|"},
    {"attn_output_gate", "|true|"}, {"output_gate_type", "|\"sigmoid\"|\"silu\"|"},
    {"indexer_kv_heads", "|1|"},    {0},
};

#define DEFAULTS                                                                                   \
    "\"head_dim\": 256, \"full_attention_interval\": 4, "                                          \
    "\"split_ngram_parts\": 512"
#define FOLDER(type, more_defaults)                                                                \
    {                                                                                              \
        .model_type = (type), .layout = &HF_USUAL_LAYOUT, .constraints = CONSTRAINTS,              \
        .tensors = &NAMES, .layer_tensors = &LAYER_NAMES, .traits = TRAITS,                        \
        .defaults = "{" DEFAULTS more_defaults "}", .import = hf_import_streams,                   \
    }

enum {
    TRAITS = HF_DELTA_NET | HF_NORMS_LESS_ONE | HF_TILED_HEADS | HF_ROPE_SECTIONS | HF_ROUTED |
             HF_SHARED_EXPERT,
};

const family FAMILY_QWEN4EXP = {
    .architecture = "qwen4exp",
    .build = build,
    .hf_types =
        (const hf_family[]){
            FOLDER("qwen4_exp", ""),
            FOLDER("qwen4_moe", ", \"indexer_n_heads\": 4, \"indexer_head_dim\": 256, "
                                "\"indexer_budget\": 2048, \"indexer_compress_ratio\": 4"),
            {0},
        },
};
