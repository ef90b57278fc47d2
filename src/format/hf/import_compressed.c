/* import_compressed.c: DeepSeek V4's settings, as published or as transformers saves them. */
#include <math.h>

#include "format/hf/import.h"

enum { SQRT_SOFTPLUS = 4, USUAL_HASH_LAYERS = 3, MAX_LAYERS = 1 << 12 };

static const hf_setting SETTINGS[] = {
    {"q_lora_rank", "attention.q_lora_rank", false, 1024},
    {"sliding_window", "attention.sliding_window", false, 128},
    {"o_groups", "attention.output_group_count", false, 8},
    {"o_lora_rank", "attention.output_lora_rank", false, 1024},
    {"index_n_heads", "attention.indexer.head_count", false, 64},
    {"index_head_dim", "attention.indexer.key_length", false, 128},
    {"index_topk", "attention.indexer.top_k", false, 512},
    {"n_shared_experts", "expert_shared_count", false, 1},
};

/* -1 for a layer of another kind. */
static int64_t ratio_of(value layer) {
    if (layer.kind == VALUE_INT) {
        return layer.integer >= 0 && layer.integer <= INT32_MAX ? layer.integer : -1;
    }
    return value_is_text(layer, "sliding_attention")              ? 0
           : value_is_text(layer, "compressed_sparse_attention")  ? 4
           : value_is_text(layer, "heavily_compressed_attention") ? 128
                                                                  : -1;
}

static void import_ratios(hf_import *in, size_t n_layers) {
    const bool has_types = value_is_set(value_get(in->config, "layer_types"));
    const char *setting = has_types ? "layer_types" : "compress_ratios";
    const value layers = value_get(in->config, setting);
    const value ratios = value_list_create(in->file->mem);
    for (size_t i = 0; i < n_layers && in->code == ERROR_NONE; i++) {
        const int64_t ratio = layers.kind == VALUE_LIST ? ratio_of(value_at(layers, i)) : -1;
        if (ratio < 0) {
            hf_refuse(in, ERROR_UNSUPPORTED, setting, layers, "not a known kind for each layer");
        }
        value_push(in->file->mem, ratios, value_int(ratio));
    }
    hf_check_constraints(in, hf_get_dict(in, in->config, "compress_rates"));
    hf_put(in, "attention.compress_ratios", ratios);
}

static size_t count_hash_layers(hf_import *in, size_t n_layers) {
    const value types = value_get(in->config, "mlp_layer_types");
    if (!value_is_set(types)) {
        const value count = value_get(in->config, "num_hash_layers");
        return count.kind == VALUE_INT && count.integer == 0
                   ? 0
                   : hf_get_count(in, in->config, "num_hash_layers", USUAL_HASH_LAYERS);
    }
    size_t n_hashed = 0;
    while (value_is_text(value_at(types, n_hashed), "hash_moe")) {
        n_hashed++;
    }
    for (size_t i = n_hashed; i < n_layers; i++) {
        if (!value_is_text(value_at(types, i), "moe")) {
            hf_refuse(in, ERROR_UNSUPPORTED, "mlp_layer_types", types, "not supported");
        }
    }
    return n_hashed;
}

static size_t count_turned(hf_import *in, value rope, size_t width) {
    const char *setting = "partial_rotary_factor";
    const double older =
        (double)hf_get_count(in, in->config, "qk_rope_head_dim", width / 8 + (width < 8));
    const double usual = hf_get_real(in, in->config, setting, older / (double)width);
    return (size_t)((double)width * fmin(hf_get_real(in, rope, setting, usual), 2) + 1e-6);
}

/* GGUF's keys for scaling describe the layers with compression. */
static void import_ropes(hf_import *in) {
    const value all = hf_get_dict(in, in->config, "rope_parameters");
    const value plain = hf_get_dict(in, all, "main");
    const value scaled = hf_get_dict(in, all, "compress");
    const size_t width = hf_get_count(in, in->config, "head_dim", 0);
    const double base = hf_get_real(in, in->config, "rope_theta", 10000);
    const double other_base = hf_get_real(in, in->config, "compress_rope_theta", 160000);
    const value type = value_get(plain, "rope_type");
    if (value_is_set(type) && !value_is_text(type, "default")) {
        hf_refuse(in, ERROR_UNSUPPORTED, "rope_parameters", all, "not supported");
    }
    if (value_is_set(scaled)) {
        value_set(in->file->mem, in->config, "rope_scaling", scaled);
        hf_import_rope(in, width);
    }
    hf_put_real(in, "rope.freq_base", hf_get_real(in, plain, "rope_theta", base));
    hf_put_real(in, "attention.compress_rope_freq_base",
                hf_get_real(in, scaled, "rope_theta", other_base));
    hf_put_count(in, "rope.dimension_count", count_turned(in, scaled, width));
    hf_put(in, "rope.scaling.attn_factor", value_null());
}

void hf_import_compressed(hf_import *in) {
    for (const hf_setting *s = SETTINGS; s < SETTINGS + COUNT_OF(SETTINGS); s++) {
        hf_put_count(in, s->key, hf_get_count(in, in->config, s->setting, (size_t)s->fallback));
    }
    const size_t n_layers =
        size_min(hf_get_count(in, in->config, "num_hidden_layers", 0), MAX_LAYERS);
    import_ratios(in, n_layers);
    import_ropes(in);
    hf_put_count(in, "hash_layer_count", count_hash_layers(in, n_layers));
    hf_put_count(in, "expert_gating_func", SQRT_SOFTPLUS);
    hf_put(in, "expert_weights_norm", value_bool(true));
    hf_put_real(in, "expert_weights_scale",
                hf_get_real(in, in->config, "routed_scaling_factor", 1.5));
    hf_import_hyper_connections(in);
    hf_import_swiglu_limit(in);
}
