/* import_mamba.c: Nemotron-H's settings, as GGUF's keys. Those tell a layer's kind by which of its
 * feed-forward's width and its count of key heads are 0. */
#include <math.h>

#include "format/hf/import.h"

typedef enum { MAMBA, ATTENTION, DENSE, EXPERTS, UNKNOWN } layer_kind;

/* Older folders have a letter for each layer, and newer ones a word. */
static const char *layers_setting(const hf_import *in) {
    const bool has_list = value_is_set(value_get(in->config, "layers_block_type"));
    return has_list ? "layers_block_type" : "hybrid_override_pattern";
}

static size_t count_layers(value layers) {
    return layers.kind == VALUE_STRING ? layers.string.len
           : layers.kind == VALUE_LIST ? value_count(layers)
                                       : 0;
}

static layer_kind kind_at(value layers, size_t layer) {
    static const struct {
        char letter;
        const char *word;
        layer_kind kind;
    } names[] = {
        {'M', "mamba", MAMBA},         {'M', "linear_attention", MAMBA},
        {'*', "attention", ATTENTION}, {'*', "full_attention", ATTENTION},
        {'-', "mlp", DENSE},           {'E', "moe", EXPERTS},
    };
    for (size_t i = 0; i < COUNT_OF(names); i++) {
        if (layers.kind == VALUE_STRING ? layers.string.ptr[layer] == names[i].letter
                                        : value_is_text(value_at(layers, layer), names[i].word)) {
            return names[i].kind;
        }
    }
    return UNKNOWN;
}

static bool has_kind(const hf_import *in, layer_kind kind) {
    const value layers = value_get(in->config, layers_setting(in));
    for (size_t layer = 0; layer < count_layers(layers); layer++) {
        if (kind_at(layers, layer) == kind) {
            return true;
        }
    }
    return false;
}

const char *hf_mamba_architecture(const hf_import *in) {
    return has_kind(in, EXPERTS) ? "nemotron_h_moe" : "nemotron_h";
}

/* The setting in the layers of this kind, and 0 in the others. */
static void put_for_kind(hf_import *in, const char *key, const char *setting, layer_kind kind) {
    const value layers = value_get(in->config, layers_setting(in));
    const value counts = value_list_create(in->file->mem);
    for (size_t layer = 0; layer < count_layers(layers); layer++) {
        const size_t count =
            kind_at(layers, layer) == kind ? hf_get_count(in, in->config, setting, 0) : 0;
        value_push(in->file->mem, counts, value_int((int64_t)count));
    }
    hf_put(in, key, counts);
}

/* A setting that has had two names. */
static size_t get_either(hf_import *in, const char *name, const char *older, size_t fallback) {
    return hf_get_count(in, in->config, name, hf_get_count(in, in->config, older, fallback));
}

/* transformers writes infinity as an object. */
static void refuse_step_limit(hf_import *in, const char *setting) {
    const value limit = value_get(in->config, setting);
    double least = 0;
    double most = INFINITY;
    if (limit.kind == VALUE_LIST) {
        (void)value_to_double(value_at(limit, 0), &least);
        (void)value_to_double(value_at(limit, 1), &most);
    }
    if (least > 0 || most < INFINITY) {
        hf_refuse(in, ERROR_UNSUPPORTED, setting, limit, "not supported");
    }
}

static void import_mixers(hf_import *in, hf_model *model) {
    const size_t n_heads = hf_get_count(in, in->config, "mamba_num_heads", 0);
    model->delta_net.n_key_heads = get_either(in, "mamba_n_groups", "n_groups", 8);
    hf_put_count(in, "ssm.conv_kernel", get_either(in, "mamba_d_conv", "conv_kernel", 4));
    hf_put_count(in, "ssm.state_size", hf_get_count(in, in->config, "ssm_state_size", 128));
    hf_put_count(in, "ssm.group_count", model->delta_net.n_key_heads);
    hf_put_count(in, "ssm.time_step_rank", n_heads);
    hf_put_count(in, "ssm.inner_size",
                 n_heads * hf_get_count(in, in->config, "mamba_head_dim", 64));
    refuse_step_limit(in, "time_step_limit");
    refuse_step_limit(in, "mamba_dt_limit");

    model->head_width = get_either(in, "head_dim", "attention_head_dim", 128);
    hf_put_count(in, "attention.key_length", model->head_width);
    hf_put_count(in, "attention.value_length", model->head_width);
    put_for_kind(in, "attention.head_count_kv", "num_key_value_heads", ATTENTION);
}

void hf_import_mamba(hf_import *in, hf_model *model) {
    const value layers = value_get(in->config, layers_setting(in));
    const bool is_routed = has_kind(in, EXPERTS);
    if (count_layers(layers) == 0 || has_kind(in, UNKNOWN) || (is_routed && has_kind(in, DENSE))) {
        hf_refuse(in, ERROR_UNSUPPORTED, layers_setting(in), layers, "not supported");
        return;
    }
    hf_put_count(in, "block_count", count_layers(layers));
    value_set(in->file->mem, in->config, "num_hidden_layers",
              value_int((int64_t)count_layers(layers)));
    import_mixers(in, model);
    if (!is_routed) {
        put_for_kind(in, "feed_forward_length", "intermediate_size", DENSE);
        return;
    }
    put_for_kind(in, "feed_forward_length", "moe_intermediate_size", EXPERTS);
    hf_import_experts(in, model);
    hf_put_count(in, "expert_shared_feed_forward_length",
                 hf_get_count(in, in->config, "moe_shared_expert_intermediate_size", 0));
    if (value_is_set(value_get(in->config, "moe_latent_size"))) {
        hf_put_count(in, "moe_latent_size", hf_get_count(in, in->config, "moe_latent_size", 0));
    }
}
