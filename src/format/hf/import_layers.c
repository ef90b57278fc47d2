/* import_layers.c: the settings for heads, windows, DeltaNet and experts, as GGUF's keys. */
#include <math.h>

#include "format/hf/import.h"

enum { MAX_LAYERS = 1 << 12, MAX_HEAD_WIDTH = 1 << 16, MAX_EXPERTS = 1 << 16 };
enum { GLOBAL_HEAD_WIDTH = 512 }; /* Gemma 4's default */

static size_t get_count(hf_import *in, const char *setting, size_t fallback) {
    return hf_get_count(in, in->config, setting, fallback);
}

static size_t get_count_or_zero(hf_import *in, const char *setting) {
    const value v = value_get(in->config, setting);
    const bool is_zero = !value_is_set(v) || (v.kind == VALUE_INT && v.integer == 0);
    return is_zero ? 0 : get_count(in, setting, 0);
}

static size_t get_bounded(hf_import *in, const char *setting, size_t limit) {
    const size_t count = get_count(in, setting, 0);
    if (count > limit) {
        hf_refuse(in, ERROR_INPUT, setting, value_int((int64_t)count), "too large");
    }
    return size_min(count, limit);
}

/* The name under which a setting is given, of the two that it has had. */
static const char *either(const hf_import *in, const char *name, const char *other) {
    const bool has_other = value_is_set(value_get(in->config, other));
    return has_other && !value_is_set(value_get(in->config, name)) ? other : name;
}

/* A flag for each layer: whether it is of `kind` and not "full_attention". Without `layer_types`,
 * the layers from `first` on are, but for the last of each `period`. */
static value read_layer_kinds(hf_import *in, const char *kind, size_t first, size_t period) {
    const value types = value_get(in->config, "layer_types");
    const value flags = value_list_create(in->file->mem);
    const size_t n_layers = get_bounded(in, "num_hidden_layers", MAX_LAYERS);
    for (size_t layer = 0; layer < n_layers; layer++) {
        bool is_kind = layer >= first && (period == 0 || (layer + 1) % period != 0);
        if (value_is_set(types)) {
            is_kind = value_is_text(value_at(types, layer), kind);
            if (!is_kind && !value_is_text(value_at(types, layer), "full_attention") &&
                !value_is_text(value_at(types, layer), "indexed_attention")) {
                hf_refuse(in, ERROR_UNSUPPORTED, "layer_types", types, "not supported");
            }
        }
        value_push(in->file->mem, flags, value_bool(is_kind));
    }
    return flags;
}

/* The period that gives these flags, or 0. */
static size_t period_of(value flags) {
    size_t period = 1;
    while (period <= value_count(flags) && value_at(flags, period - 1).boolean) {
        period++;
    }
    for (size_t layer = 0; layer < value_count(flags); layer++) {
        if (value_at(flags, layer).boolean != ((layer + 1) % period != 0)) {
            return 0;
        }
    }
    return period;
}

/* Returns a flag for each layer, or nothing if there is no window. */
static value import_window(hf_import *in) {
    const bool on_request = hf_family_has(in->family, HF_WINDOW_ON_REQUEST);
    const bool wanted = on_request ? hf_get_flag(in, in->config, "use_sliding_window", false)
                                   : hf_family_has(in->family, HF_WINDOW);
    const value window = value_get(in->config, "sliding_window");
    const bool is_zero = window.kind == VALUE_INT && window.integer == 0; /* as in Laguna M.1 */
    if (!wanted || !value_is_set(window) ||
        (is_zero && hf_family_has(in->family, HF_WINDOW_LIST))) {
        return value_null();
    }
    hf_put_count(in, "attention.sliding_window", get_count(in, "sliding_window", 0));
    const size_t first = on_request ? get_count_or_zero(in, "max_window_layers") : 0;
    const size_t usual_period = get_count_or_zero(in, "sliding_window_pattern");
    const value flags = read_layer_kinds(in, "sliding_attention", first, usual_period);
    const bool is_listed = hf_family_has(in->family, HF_WIDE_GLOBAL_HEADS) ||
                           hf_family_has(in->family, HF_WINDOW_LIST);
    const size_t period = is_listed ? 0 : period_of(flags);
    hf_put(in, "attention.sliding_window_pattern", period > 0 ? value_int((int64_t)period) : flags);
    return flags;
}

static size_t checked_width(hf_import *in, size_t width) {
    if (width % 2 != 0 || width > MAX_HEAD_WIDTH) {
        hf_refuse(in, ERROR_INPUT, "head_dim", value_int((int64_t)width), "odd or too large");
    }
    return width;
}

static void put_for_each_layer(hf_import *in, const char *key, value flags, size_t if_set,
                               size_t if_clear) {
    const value counts = value_list_create(in->file->mem);
    for (size_t layer = 0; layer < value_count(flags); layer++) {
        const size_t count = value_at(flags, layer).boolean ? if_set : if_clear;
        value_push(in->file->mem, counts, value_int((int64_t)count));
    }
    hf_put(in, key, if_set != if_clear ? counts : value_int((int64_t)if_set));
}

static void import_shared_layers(hf_import *in, size_t n_layers) {
    const size_t n_sharing = get_count_or_zero(in, "num_kv_shared_layers");
    const size_t n_hidden = get_count(in, "intermediate_size", 0);
    const bool doubles = hf_get_flag(in, in->config, "use_double_wide_mlp", false);
    const value shares = value_list_create(in->file->mem);
    for (size_t layer = 0; layer < n_layers; layer++) {
        value_push(in->file->mem, shares, value_bool(layer + n_sharing >= n_layers));
    }
    hf_put_count(in, "attention.shared_kv_layers", n_sharing);
    put_for_each_layer(in, "feed_forward_length", shares, (doubles ? 2 : 1) * n_hidden, n_hidden);
}

/* Gemma 4's settings describe its windowed layers, and list what differs in the others. Returns the
 * width of those others' heads. */
static size_t import_two_kinds(hf_import *in, value windowed, size_t width, size_t n_kv_heads) {
    const value overrides = value_get(in->config, "per_layer_config");
    size_t global_width = get_count(in, "global_head_dim", GLOBAL_HEAD_WIDTH);
    size_t n_global_heads = hf_get_flag(in, in->config, "attention_k_eq_v", false)
                                ? get_count(in, "num_global_key_value_heads", n_kv_heads)
                                : n_kv_heads;
    if (value_is_set(overrides)) {
        const value first = value_at(overrides, 0);
        if ((overrides.kind != VALUE_DICT && overrides.kind != VALUE_LIST) ||
            (value_is_set(first) && first.kind != VALUE_DICT)) {
            hf_refuse(in, ERROR_INPUT, "per_layer_config", overrides,
                      "not an object for each layer");
        }
        global_width = hf_get_count(in, first, "head_dim", width);
        n_global_heads = hf_get_count(in, first, "num_key_value_heads", n_kv_heads);
    }
    if (!value_is_set(windowed)) {
        hf_refuse(in, ERROR_INPUT, "sliding_window", windowed, "needed");
    }
    hf_put_count(in, "attention.key_length_swa", width);
    hf_put_count(in, "attention.value_length_swa", width);
    hf_put_count(in, "rope.dimension_count_swa", width);
    put_for_each_layer(in, "attention.head_count_kv", windowed, n_kv_heads, n_global_heads);
    import_shared_layers(in, value_count(windowed));
    hf_put_count(in, "embedding_length_per_layer_input",
                 get_count_or_zero(in, "hidden_size_per_layer_input"));
    return checked_width(in, global_width);
}

static void import_attention(hf_import *in, hf_model *model) {
    const size_t n_heads = get_count(in, "num_attention_heads", 0);
    const size_t n_kv_heads = get_count(in, "num_key_value_heads", n_heads);
    const size_t even_share = get_count(in, "hidden_size", 0) / n_heads;
    size_t width = checked_width(in, get_count(in, "head_dim", even_share));
    const value windowed = import_window(in);
    hf_put_count(in, "attention.head_count_kv", n_kv_heads);
    if (hf_family_has(in->family, HF_WIDE_GLOBAL_HEADS)) {
        width = import_two_kinds(in, windowed, width, n_kv_heads);
    } else if (hf_family_has(in->family, HF_LOCAL_ROPE) &&
               value_get(in->config, "query_pre_attn_scalar").kind != VALUE_UNDEFINED) {
        const double scalar = hf_get_real(in, in->config, "query_pre_attn_scalar", 0);
        hf_put_real(in, "attention.scale", 1 / sqrt(scalar));
    }
    hf_put_count(in, "attention.key_length", width);
    hf_put_count(in, "attention.value_length", width);
    hf_import_rope(in, width);
    model->head_width = width;
}

/* GGUF describes the cache as one head, and the model's own heads by keys that end in "_mla". */
static void import_latent_attention(hf_import *in, hf_model *model) {
    const size_t latent_width = get_bounded(in, "kv_lora_rank", MAX_HEAD_WIDTH);
    const value turned = value_get(in->config, "qk_rope_head_dim");
    const size_t n_turned = turned.kind == VALUE_INT && turned.integer == 0
                                ? 0
                                : get_bounded(in, "qk_rope_head_dim", MAX_HEAD_WIDTH);
    model->latent.n_heads = get_bounded(in, "num_attention_heads", MAX_EXPERTS);
    model->latent.key_width = get_bounded(in, "qk_nope_head_dim", MAX_HEAD_WIDTH);
    model->latent.value_width = get_bounded(in, "v_head_dim", MAX_HEAD_WIDTH);
    hf_put_count(in, "attention.head_count_kv", 1);
    hf_put_count(in, "attention.q_lora_rank", get_count_or_zero(in, "q_lora_rank"));
    hf_put_count(in, "attention.kv_lora_rank", latent_width);
    hf_put_count(in, "attention.key_length", latent_width + n_turned);
    hf_put_count(in, "attention.value_length", latent_width);
    hf_put_count(in, "attention.key_length_mla", model->latent.key_width + n_turned);
    hf_put_count(in, "attention.value_length_mla", model->latent.value_width);
    if (n_turned > 0) {
        hf_import_rope(in, n_turned);
    } else {
        hf_put_count(in, "rope.dimension_count", 0);
    }
}

size_t hf_layer_count(hf_import *in) {
    return get_bounded(in, "num_hidden_layers", MAX_LAYERS);
}

void hf_import_linear_layers(hf_import *in) {
    put_for_each_layer(in, "attention.head_count_kv",
                       read_layer_kinds(in, "linear_attention", 0, 4), 0, 1);
}

static void import_delta_net(hf_import *in, hf_model *model) {
    const size_t n_key_heads = get_count(in, "linear_num_key_heads", 0);
    const size_t n_value_heads = get_count(in, "linear_num_value_heads", 0);
    if (n_value_heads % n_key_heads != 0) {
        hf_refuse(in, ERROR_INPUT, "linear_num_value_heads", value_int((int64_t)n_value_heads),
                  "not a multiple of linear_num_key_heads");
    }
    model->delta_net.n_key_heads = n_key_heads;
    model->delta_net.n_value_heads = n_value_heads;
    model->delta_net.key_width = get_bounded(in, "linear_key_head_dim", MAX_HEAD_WIDTH);
    model->delta_net.value_width = get_bounded(in, "linear_value_head_dim", MAX_HEAD_WIDTH);
    hf_put_count(in, "ssm.conv_kernel", get_count(in, "linear_conv_kernel_dim", 0));
    hf_put_count(in, "ssm.state_size", model->delta_net.key_width);
    hf_put_count(in, "ssm.group_count", n_key_heads);
    hf_put_count(in, "ssm.time_step_rank", n_value_heads);
    hf_put_count(in, "ssm.inner_size", n_value_heads * model->delta_net.value_width);

    const size_t interval = get_count(in, "full_attention_interval", 0);
    const value flags = read_layer_kinds(in, "linear_attention", 0, interval);
    hf_put(in, "attention.recurrent_layers", flags);
    hf_put_count(in, "full_attention_interval", period_of(flags) > 0 ? period_of(flags) : interval);
}

static size_t count_dense_layers(hf_import *in) {
    const value types = value_get(in->config, "mlp_layer_types");
    if (!value_is_set(types)) {
        return get_count_or_zero(in, "first_k_dense_replace");
    }
    size_t n_dense = 0;
    while (value_is_text(value_at(types, n_dense), "dense")) {
        n_dense++;
    }
    const size_t n_layers = get_bounded(in, "num_hidden_layers", MAX_LAYERS);
    for (size_t layer = n_dense; layer < n_layers; layer++) {
        if (!value_is_text(value_at(types, layer), "sparse")) {
            hf_refuse(in, ERROR_UNSUPPORTED, "mlp_layer_types", types, "not supported");
        }
    }
    return n_dense;
}

/* The family's defaults name its function, and its constraints refuse others. */
static void import_router(hf_import *in) {
    const bool is_sigmoid = value_is_text(value_get(in->config, "scoring_func"), "sigmoid");
    const char *scale = either(in, "routed_scaling_factor", "moe_routed_scaling_factor");
    hf_put_count(in, "expert_gating_func", is_sigmoid ? 2 : 1);
    hf_put_count(in, "expert_group_count", get_count(in, "n_group", 1));
    hf_put_count(in, "expert_group_used_count", get_count(in, "topk_group", 1));
    hf_put(in, "expert_weights_norm",
           value_bool(hf_get_flag(in, in->config, "norm_topk_prob", true)));
    hf_put_real(in, "expert_weights_scale", hf_get_real(in, in->config, scale, 1));
    hf_put_count(in, "expert_shared_count", get_count_or_zero(in, "n_shared_experts"));
    hf_put_count(in, "leading_dense_block_count", count_dense_layers(in));
}

void hf_import_experts(hf_import *in, hf_model *model) {
    const char *count = either(in, "num_experts", "num_local_experts");
    const char *width = either(in, "moe_intermediate_size", "expert_intermediate_size");
    model->n_experts = get_bounded(in, either(in, count, "n_routed_experts"), MAX_EXPERTS);
    hf_put_count(in, "expert_count", model->n_experts);
    hf_put_count(in, "expert_used_count",
                 get_count(in, either(in, "num_experts_per_tok", "top_k_experts"), 0));
    hf_put_count(in, "expert_feed_forward_length",
                 get_count(in, either(in, width, "intermediate_size"), 0));
    if (hf_family_has(in->family, HF_ROUTER_SETTINGS)) {
        import_router(in);
    }
    if (hf_family_has(in->family, HF_SHARED_EXPERT)) {
        hf_put_count(in, "expert_shared_feed_forward_length",
                     get_count(in, "shared_expert_intermediate_size", 0));
    }
}

void hf_import_layers(hf_import *in, hf_model *model) {
    const bool is_routed = hf_family_has(in->family, HF_ROUTED);
    if (!is_routed || value_is_set(value_get(in->config, "intermediate_size"))) {
        hf_put_count(in, "feed_forward_length", get_count(in, "intermediate_size", 0));
    }
    (hf_family_has(in->family, HF_LATENT) ? import_latent_attention : import_attention)(in, model);
    if (hf_family_has(in->family, HF_DELTA_NET)) {
        import_delta_net(in, model);
    }
    if (is_routed || hf_get_flag(in, in->config, "enable_moe_block", false)) {
        hf_import_experts(in, model);
    }
    const char *cap = "final_logit_softcapping";
    if (hf_family_has(in->family, HF_LOCAL_ROPE) && value_is_set(value_get(in->config, cap))) {
        hf_put_real(in, cap, hf_get_real(in, in->config, cap, 0));
    }
}
