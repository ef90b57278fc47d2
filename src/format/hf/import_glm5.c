/* import_glm5.c: the settings of an indexer beside latent attention, and of KDA, as GGUF's keys. */
#include <float.h>

#include "format/hf/import.h"

static size_t get_count(hf_import *in, const char *setting, size_t fallback) {
    return hf_get_count(in, in->config, setting, fallback);
}

/* `given` is a list of words, or a string with a letter for each layer. */
static bool is_listed_as_full(hf_import *in, const char *setting, value given, size_t layer) {
    const bool is_pattern = given.kind == VALUE_STRING;
    const char letter = is_pattern && layer < given.string.len ? given.string.ptr[layer] : '\0';
    const value word = given.kind == VALUE_LIST ? value_at(given, layer) : value_null();
    const bool is_full = letter == 'F' || value_is_text(word, "full");
    if (!is_full && letter != 'S' && !value_is_text(word, "shared")) {
        hf_refuse(in, ERROR_INPUT, setting, given, "not full or shared for each layer");
    }
    return is_full;
}

static bool has_own_indexer(hf_import *in, size_t layer) {
    static const char *const settings[] = {"indexer_types", "index_topk_pattern"};
    for (size_t i = 0; i < COUNT_OF(settings); i++) {
        const value given = value_get(in->config, settings[i]);
        if (value_is_set(given)) {
            return is_listed_as_full(in, settings[i], given, layer);
        }
    }
    const value given = value_get(in->config, "index_skip_topk_offset");
    const bool is_zero = given.kind == VALUE_INT && given.integer == 0;
    const size_t offset = is_zero ? 0 : get_count(in, "index_skip_topk_offset", 2);
    return (layer + 1 - size_min(offset, layer + 1)) % get_count(in, "index_topk_freq", 1) == 0;
}

void hf_import_indexer(hf_import *in) {
    hf_put_count(in, "attention.indexer.head_count", get_count(in, "index_n_heads", 32));
    hf_put_count(in, "attention.indexer.key_length", get_count(in, "index_head_dim", 128));
    hf_put_count(in, "attention.indexer.top_k", get_count(in, "index_topk", 2048));
    hf_put_real(in, "attention.layer_norm_epsilon", 1e-6);
    const value flags = value_list_create(in->file->mem);
    const size_t n_layers = hf_layer_count(in);
    for (size_t layer = 0; layer < n_layers; layer++) {
        value_push(in->file->mem, flags, value_bool(has_own_indexer(in, layer)));
    }
    hf_put(in, "attention.indexer.types", flags);
}

void hf_import_index_pools(hf_import *in) {
    hf_put_count(in, "attention.indexer.kpool", get_count(in, "index_kpool", 16));
    hf_put(in, "attention.indexer.kpool_select_tail", value_bool(true));
}

/* Published folders have `linear_attn_config`, whose settings win over the plain ones. */
static void import_lowest_decay(hf_import *in, value linear) {
    const bool is_nested = value_get(linear, "gate_lower_bound").kind != VALUE_UNDEFINED;
    const char *setting = is_nested ? "gate_lower_bound" : "linear_lower_bound";
    const value given = value_get(is_nested ? linear : in->config, setting);
    double bound = -5;
    if (!value_is_set(given) &&
        !(value_is_set(linear) && hf_get_flag(in, linear, "safe_gate", true))) {
        return;
    }
    if (value_is_set(given) &&
        !(value_to_double(given, &bound) && bound <= -FLT_MIN && bound >= -FLT_MAX)) {
        hf_refuse(in, ERROR_INPUT, setting, given, "not a negative number");
        return;
    }
    hf_put_real(in, "kda.gate_lower_bound", bound);
}

void hf_import_kda(hf_import *in) {
    const value linear = hf_get_dict(in, in->config, "linear_attn_config");
    const size_t n_heads =
        hf_get_count(in, linear, "num_heads", get_count(in, "linear_num_heads", 64));
    if (n_heads != get_count(in, "num_attention_heads", 0)) {
        hf_refuse(in, ERROR_UNSUPPORTED, "linear_num_heads", value_int((int64_t)n_heads),
                  "not num_attention_heads");
    }
    hf_put_count(in, "kda.head_dim",
                 hf_get_count(in, linear, "head_dim", get_count(in, "linear_head_dim", 128)));
    hf_put_count(in, "ssm.conv_kernel",
                 hf_get_count(in, linear, "short_conv_kernel_size",
                              get_count(in, "linear_conv_kernel_dim", 4)));
    import_lowest_decay(in, linear);
    hf_import_linear_layers(in);
}
