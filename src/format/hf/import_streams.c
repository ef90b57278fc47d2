/* import_streams.c: Qwen4's settings for residual streams, indexers and n-grams, as GGUF's keys. */
#include "format/hf/import.h"

static const hf_setting STREAMS[] = {
    {"hc_count", "hyper_connection.count", false, 4},
    {"hc_lowrank", "hyper_connection.low_rank", false, 320},
    {"indexer_n_heads", "attention.indexer.head_count", false, 0},
    {"indexer_head_dim", "attention.indexer.key_length", false, 0},
    {"indexer_budget", "attention.indexer.top_k", false, 0},
    {"indexer_compress_ratio", "attention.compress_ratios", false, 0},
    {0},
};

static size_t import_count(hf_import *in, const char *setting, const char *key, size_t fallback) {
    const size_t count = hf_get_count(in, in->config, setting, fallback);
    hf_put_count(in, key, count);
    return count;
}

/* The language model's own first end token, whatever the settings around it say. */
static void import_boundary(hf_import *in) {
    const char *setting = "eos_token_id";
    const value inner = value_get(value_get(in->config, "text_config"), setting);
    const value ends = value_is_set(inner) ? inner : value_get(in->config, setting);
    const value end = ends.kind == VALUE_LIST ? value_at(ends, 0) : ends;
    if (end.kind != VALUE_INT || end.integer < 0 || end.integer > INT32_MAX) {
        hf_refuse(in, ERROR_INPUT, setting, ends, "not a token");
    }
    hf_put(in, "ple.eos_token_id", end);
    /* For llama.cpp. Here the tokenizer tells what an image's rows count as. */
    if (value_is_set(value_get(in->config, "image_token_id"))) {
        hf_put_count(in, "ple.image_token_id", hf_get_count(in, in->config, "image_token_id", 0));
    }
}

static void import_ngrams(hf_import *in) {
    const value ids = value_get(in->config, "ple_layer_ids");
    if (!value_is_set(ids) || (ids.kind == VALUE_LIST && value_count(ids) == 0)) {
        return;
    }
    const value id = value_at(ids, 0);
    if (value_count(ids) != 1 || id.kind != VALUE_INT || id.integer < 1 || id.integer > INT32_MAX) {
        hf_refuse(in, ERROR_UNSUPPORTED, "ple_layer_ids", ids, "not one layer, counted from 1");
        return;
    }
    const value layers = value_list_create(in->file->mem);
    value_push(in->file->mem, layers, value_int(id.integer - 1));
    hf_put(in, "ple.layers", layers);
    const size_t n_tokens = import_count(in, "ngram_size", "ple.ngram_size", 3);
    const size_t n_heads = import_count(in, "heads_per_ngram", "ple.heads_per_ngram", 8);
    import_count(in, "ple_conv_kernel_size", "ple.conv_kernel", 4);
    const size_t width = hf_get_count(in, in->config, "ple_embed_dim",
                                      hf_get_count(in, in->config, "hidden_size", 0));
    hf_put_count(in, "embedding_length_per_layer_input",
                 width / size_max((n_tokens - 1) * n_heads, 1));
    import_boundary(in);
}

void hf_import_streams(hf_import *in) {
    for (const hf_setting *s = STREAMS; s->setting != NULL; s++) {
        import_count(in, s->setting, s->key, (size_t)s->fallback);
    }
    if (!value_is_text(value_get(in->config, "output_gate_type"), "sigmoid")) {
        hf_put(in, "ssm.silu_gate", value_bool(true));
    }
    import_ngrams(in);
}
