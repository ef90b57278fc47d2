/* drafter.c: the settings and names of drafters, as z-lab, DeepSpec, SpecForge, speculators and
 * transformers write them. */
#include "format/hf/drafter.h"

static const char DFLASH[] = "dflash";
static const char EAGLE3[] = "eagle3";
static const char ASSISTANT[] = "gemma4-assistant";

const hf_names HF_DRAFTER_NAMES = {
    .modules =
        (const hf_tensor[]){
            {"fc", "fc", HF_PLAIN},
            {"hidden_norm", "enc.output_norm", HF_NORM},
            {"input_norm", "enc.output_norm", HF_NORM},
            {"encoder.fc", "fc", HF_PLAIN},
            {"encoder.output_norm_enc", "enc.output_norm", HF_NORM},
            {"candidate_selector.hidden_projection", "selector_hidden", HF_PLAIN},
            {"candidate_selector.predecessor_codebook", "selector_predecessor", HF_PLAIN},
            {"candidate_selector.successor_codebook", "selector_successor", HF_PLAIN},
            {"markov_head.markov_w1", "markov_w1", HF_PLAIN},
            {"markov_head.markov_w2", "markov_w2", HF_PLAIN},
            {"markov_head.gate_proj", "markov_gate", HF_PLAIN},
            {"markov_head.joint_proj", "joint_proj", HF_PLAIN},
            {"confidence_head.proj", "conf_proj", HF_PLAIN},
            {"confidence_proj", "conf_proj", HF_PLAIN},
            {"pre_projection", "nextn.pre_projection", HF_PLAIN},
            {"post_projection", "nextn.post_projection", HF_PLAIN},
            {"masked_embedding.centroids", NULL, HF_IGNORED},
            {"verifier_lm_head", NULL, HF_IGNORED},
            {"verifier_norm", NULL, HF_IGNORED},
            {0},
        },
    .parameters =
        (const hf_tensor[]){
            {"candidate_selector.predecessor_codebook", "selector_predecessor.weight", HF_PLAIN},
            {"candidate_selector.successor_codebook", "selector_successor.weight", HF_PLAIN},
            {"d2t", "d2t", HF_TOKEN_OFFSETS},
            {"t2d", NULL, HF_IGNORED},
            {"masked_embedding.token_ordering", NULL, HF_IGNORED},
            {0},
        },
};

const hf_names HF_DRAFTER_LAYER_NAMES = {
    .modules =
        (const hf_tensor[]){
            {"hidden_norm", "attn_norm_2", HF_NORM},
            {"attention_conv.kernel_projection", "attn_conv_proj", HF_PLAIN},
            {"mlp_conv.kernel_projection", "ffn_conv_proj", HF_PLAIN},
            {0},
        },
    .parameters =
        (const hf_tensor[]){
            {"attention_conv.base_kernel", "attn_conv_base", HF_KERNELS},
            {"mlp_conv.base_kernel", "ffn_conv_base", HF_KERNELS},
            {0},
        },
};

static bool contains(value text, const char *part) {
    return text.kind == VALUE_STRING && str_find(text.string, str_from(part), 0) != SIZE_MAX;
}

static bool class_has(value config, const char *part) {
    return contains(value_at(value_get(config, "architectures"), 0), part);
}

static bool has(value config, const char *setting) {
    return value_is_set(value_get(config, setting));
}

static bool is_muses(value config) {
    return value_is_text(value_get(config, "model_type"), "muse_glimmer_assistant");
}

static const char *architecture_of(value config) {
    const value type = value_get(config, "model_type");
    if (contains(type, "gemma4") && contains(type, "_assistant")) {
        return ASSISTANT;
    }
    if (class_has(config, "DFlash") || class_has(config, "DSpark") ||
        class_has(config, "LiLiCorr") || is_muses(config) || has(config, "dflash_config")) {
        return DFLASH;
    }
    return class_has(config, "Eagle3") || has(config, "draft_vocab_size") ? EAGLE3 : NULL;
}

bool hf_drafter_matches(value config) {
    return architecture_of(config) != NULL;
}

error_code hf_drafter_describe(hf_family_table *families, value config, hf_family *out,
                               error_info *err) {
    const char *architecture = architecture_of(config);
    if (class_has(config, "Laguna") || class_has(config, "LiLiCorr")) {
        return error_set(err, ERROR_UNSUPPORTED, "this drafter is %s, which is not supported",
                         class_has(config, "Laguna") ? "Laguna's DFlash" : "LiliCorr");
    }
    if (architecture == ASSISTANT || class_has(config, "Gemma4")) {
        TRY(hf_family_find(families, value_text("gemma4"), out, err));
    } else {
        const bool is_qwen3 =
            is_muses(config) || value_is_text(value_get(config, "model_type"), "qwen3");
        TRY(hf_family_find(families, value_text(is_qwen3 ? "qwen3" : "llama"), out, err));
        out->traits = HF_WINDOW_ON_REQUEST;
    }
    out->model_type = out->architecture = architecture;
    out->traits |= HF_DRAFTER;
    return ERROR_NONE;
}

static void set(const hf_import *in, const char *setting, value v) {
    value_set(in->file->mem, in->config, setting, v);
}

static void refuse_if(hf_import *in, const char *setting, bool refused) {
    if (refused) {
        hf_refuse(in, ERROR_UNSUPPORTED, setting, value_get(in->config, setting), "not supported");
    }
}

static void import_count(hf_import *in, const char *setting, const char *key) {
    if (has(in->config, setting)) {
        hf_put_count(in, key, hf_get_count(in, in->config, setting, 0));
    }
}

static void import_real(hf_import *in, const char *setting, const char *key) {
    const double real = hf_get_real_or_zero(in, in->config, setting);
    if (real > 0) {
        hf_put_real(in, key, real);
    }
}

static void import_flag(hf_import *in, const char *setting, const char *key) {
    if (has(in->config, setting)) {
        hf_put(in, key, value_bool(hf_get_flag(in, in->config, setting, false)));
    }
}

/* GGUF names the layers whose inputs are tapped, so a list of their outputs has a `shift` of 1. */
static void import_taps(hf_import *in, value dict, const char *setting, int64_t shift) {
    const value ids = value_get(dict, setting);
    if (!value_is_set(ids)) {
        return;
    }
    const value layers = value_list_create(in->file->mem);
    for (size_t i = 0; i < size_max(value_count(ids), 1); i++) {
        const value id = value_at(ids, i);
        if (id.kind != VALUE_INT || id.integer < -shift || id.integer >= INT32_MAX) {
            hf_refuse(in, ERROR_INPUT, setting, ids, "not a list of layers");
            return;
        }
        value_push(in->file->mem, layers, value_int(id.integer + shift));
    }
    hf_put(in, "target_layers", layers);
}

static void settle_window(hf_import *in) {
    if (hf_get_flag(in, in->config, "use_swa", false)) {
        set(in, "use_sliding_window", value_bool(true));
        set(in, "layer_types", value_null());
        set(in, "max_window_layers", value_int(0));
        if (has(in->config, "swa_window_size")) {
            set(in, "sliding_window", value_get(in->config, "swa_window_size"));
        }
    } else if (!has(in->config, "use_sliding_window")) {
        set(in, "use_sliding_window", value_bool(has(in->config, "layer_types")));
    }
}

static void import_dflash(hf_import *in, value config) {
    hf_copy_settings(in->file->mem, hf_get_dict(in, config, "dflash_config"), in->config);
    refuse_if(in, "attention_value_scale", has(in->config, "attention_value_scale"));
    refuse_if(in, "rope_is_neox_style", !hf_get_flag(in, in->config, "rope_is_neox_style", true));
    import_taps(in, in->config, "target_layer_ids", 1);
    import_taps(in, in->config, "aux_hidden_state_layer_ids", 0);
    static const char *const counts[] = {"block_size", "conv_kernel_size", "conv_group_size",
                                         "selector_rank", "selector_top_k"};
    for (size_t i = 0; i < COUNT_OF(counts); i++) {
        import_count(in, counts[i], counts[i]);
    }
    import_real(in, "input_embedding_scale", "embedding_scale");
    import_real(in, "output_multiplier", "logit_scale");
    import_real(in, "final_logit_softcapping", "final_logit_softcapping");
    import_flag(in, "causal", "attention.causal");
    import_flag(in, "is_causal", "attention.causal");
    const bool is_deepspecs = class_has(config, "DSpark") &&
                              !has(config, "transformer_layer_config") &&
                              !has(config, "aux_hidden_state_layer_ids");
    hf_put(in, "sample_from_anchor",
           value_bool(hf_get_flag(in, in->config, "sample_from_anchor", is_deepspecs)));
    value_set(in->file->mem, in->file->metadata, "tokenizer.ggml.mask_token_id",
              value_get(in->config, "mask_token_id"));
}

static void import_eagle3(hf_import *in, value config) {
    const value nested = hf_get_dict(in, config, "eagle_config");
    hf_copy_settings(in->file->mem, nested, in->config);
    refuse_if(in, "fc_norm", hf_get_flag(in, in->config, "fc_norm", false));
    refuse_if(in, "norm_output", hf_get_flag(in, in->config, "norm_output", false));
    import_taps(in, nested, "eagle_aux_hidden_state_layer_ids", 1);
    import_taps(in, config, "eagle_aux_hidden_state_layer_ids", 0);
    import_taps(in, config, "target_layer_ids", 1);
    import_flag(in, "norm_before_residual", "norm_before_residual");
    import_flag(in, "norm_before_fc", "norm_before_fc");
    hf_put(in, "rope.pairs_halves", value_bool(true));
}

void hf_drafter_import(hf_import *in, value config) {
    hf_copy_settings(in->file->mem, hf_get_dict(in, config, "transformer_layer_config"),
                     in->config);
    set(in, "tie_word_embeddings", value_bool(false));
    import_count(in, "vocab_size", "vocab_size");
    if (in->family->architecture == ASSISTANT) {
        hf_put_count(in, "embedding_length_out",
                     hf_get_count(in, config, "backbone_hidden_size", 0));
        return;
    }
    (in->family->architecture == DFLASH ? import_dflash : import_eagle3)(in, config);
    import_count(in, "target_hidden_size", "target_hidden_size");
    import_count(in, "num_target_layers", "target_block_count");
    settle_window(in);
    /* DeepSpec starts from a copy of the target's settings. */
    set(in, "num_kv_shared_layers", value_int(0));
}
