/* ollama.c: files that Ollama's converter wrote. They get llama.cpp's names, and the keys that
 * Ollama's own code stands in for. A file of llama.cpp's is left as it is. */
#include "format/gguf/gguf.h"

typedef struct {
    const char *theirs, *ours;
} renaming;

typedef struct {
    const char *name, *architecture;
    renaming keys[5];    /* after the architecture's name */
    renaming tensors[5]; /* the ends of names */
    void (*complete)(model_file *file);
} ollama_family;

static void set(model_file *file, const char *key, value v) {
    value_set(file->mem, file->metadata, key, v);
    value_set(file->mem, file->key_types, key, value_null());
}

static void set_default(model_file *file, const char *key, value v) {
    if (!value_is_set(value_get(file->metadata, key))) {
        set(file, key, v);
    }
}

/* The split rule that only a family's name gives. */
static void name_split_rule(model_file *file, const char *rule) {
    const value name = value_get(file->metadata, "tokenizer.ggml.pre");
    if (!value_is_set(name) || value_is_text(name, "default")) {
        set(file, "tokenizer.ggml.pre", value_text(rule));
    }
}

static void complete_gpt_oss(model_file *file) {
    set_default(file, "gpt-oss.rope.scaling.type", value_text("yarn"));
    set(file, "tokenizer.ggml.pre", value_text("gpt-4o"));
}

static void complete_mistral(model_file *file) {
    name_split_rule(file, "tekken");
}

/* Its keys describe a whole head where llama.cpp's describe the latent, and the other way round. */
static void complete_glm(model_file *file) {
    const value head = value_get(file->metadata, "deepseek2.attention.key_length");
    const value latent = value_get(file->metadata, "deepseek2.attention.kv_lora_rank");
    const value turned = value_get(file->metadata, "deepseek2.rope.dimension_count");
    const bool are_counts = latent.kind == VALUE_INT && turned.kind == VALUE_INT &&
                            (uint64_t)(latent.integer | turned.integer) <= UINT16_MAX;
    set(file, "deepseek2.attention.head_count_kv", value_int(1));
    set(file, "deepseek2.attention.key_length_mla", head);
    set(file, "deepseek2.attention.value_length_mla",
        value_get(file->metadata, "deepseek2.attention.value_length"));
    set(file, "deepseek2.attention.key_length",
        are_counts ? value_int(latent.integer + turned.integer) : value_null());
    set(file, "deepseek2.attention.value_length", latent);
    set(file, "tokenizer.ggml.pre", value_text("glm4"));
}

static void keep_first(model_file *file, const char *key, size_t count) {
    const value all = value_get(file->metadata, key);
    if (value_count(all) > count) {
        const value kept = value_list_create(file->mem);
        for (size_t i = 0; i < count; i++) {
            value_push(file->mem, kept, value_at(all, i));
        }
        value_set(file->mem, file->metadata, key, kept);
    }
}

/* The files with an encoder state no RoPE. All sizes but the smallest have one, and scale it. */
static void complete_gemma3(model_file *file) {
    const bool has_encoder = value_is_set(value_get(file->metadata, "gemma3.mm.tokens_per_image"));
    const tensor_info *tokens = model_file_find(file, "token_embd.weight");
    if (tokens == NULL ||
        !(has_encoder || value_is_set(value_get(file->metadata, "gemma3.rope.global.freq_base")))) {
        return;
    }
    set_default(file, "gemma3.attention.layer_norm_rms_epsilon", value_float(1e-6f));
    set_default(file, "gemma3.rope.freq_base", value_float(1e6));
    if (has_encoder) {
        set_default(file, "gemma3.rope.scaling.factor", value_float(8));
    }
    /* The token for an image's rows has no embedding. */
    keep_first(file, "tokenizer.ggml.tokens", tokens->dims[1]);
    keep_first(file, "tokenizer.ggml.scores", tokens->dims[1]);
    keep_first(file, "tokenizer.ggml.token_type", tokens->dims[1]);
}

static const ollama_family FAMILIES[] = {
    {"gptoss", "gpt-oss",
     .tensors = {{".attn_out.weight", ".attn_output.weight"},
                 {".attn_out.bias", ".attn_output.bias"},
                 {".attn_sinks", ".attn_sinks.weight"},
                 {".ffn_norm.weight", ".post_attention_norm.weight"}},
     .complete = complete_gpt_oss},
    {"gemma4", "gemma4", .tensors = {{".ffn_gate_inp.per_expert_scale", ".ffn_down_exps.scale"}}},
    {"gemma3", "gemma3",
     .keys = {{"rope.global.freq_base", "rope.freq_base"},
              {"rope.local.freq_base", "rope.freq_base_swa"}},
     .complete = complete_gemma3},
    {"glm4moelite", "deepseek2", .complete = complete_glm},
    {"laguna", "laguna",
     .keys = {{"rope.swa.dimension_count", "rope.dimension_count_swa"},
              {"rope.swa.freq_base", "rope.freq_base_swa"}},
     .tensors = {{".attn_g.weight", ".attn_gate.weight"}}},
    {"mistral3", "mistral3",
     .keys = {{"rope.scaling.beta_fast", "rope.scaling.yarn_beta_fast"},
              {"rope.scaling.beta_slow", "rope.scaling.yarn_beta_slow"},
              {"rope.scaling.mscale_all_dim", "rope.scaling.yarn_log_multiplier"},
              {"rope.scaling_beta", "attention.temperature_scale"}},
     .complete = complete_mistral},
};

static const ollama_family *family_named(str name) {
    for (size_t i = 0; i < COUNT_OF(FAMILIES); i++) {
        if (str_is(name, FAMILIES[i].name)) {
            return &FAMILIES[i];
        }
    }
    return NULL;
}

static void translate_key(model_file *file, const ollama_family *f, str key, value v) {
    for (const renaming *row = f->keys; row->theirs != NULL; row++) {
        key = str_is(key, row->theirs) ? str_from(row->ours) : key;
    }
    const char *ours = arena_printf(file->mem, "%s.%.*s", f->architecture, STR_ARG(key));
    if (ours != NULL) {
        set_default(file, ours, v);
    }
}

typedef struct {
    model_file *file;
    const ollama_family *from;
} translation;

static const char *translate_tensor(void *context, const char *name) {
    const translation *t = context;
    for (const renaming *row = t->from->tensors; row->theirs != NULL; row++) {
        str stem = str_from(name);
        if (str_starts_with(stem, STR("blk.")) && str_strip_suffix(&stem, row->theirs)) {
            return arena_printf(t->file->mem, "%.*s%s", STR_ARG(stem), row->ours);
        }
    }
    return name;
}

str gguf_ollama_architecture(str name) {
    return family_named(name) != NULL ? str_from(family_named(name)->architecture) : name;
}

error_code gguf_ollama_translate(model_file *file, error_info *err) {
    const value name = value_get(file->metadata, "general.architecture");
    translation t = {file, name.kind == VALUE_STRING ? family_named(name.string) : NULL};
    if (t.from == NULL) {
        return ERROR_NONE;
    }
    const size_t n_keys = value_count(file->metadata);
    for (size_t i = 0; i < n_keys; i++) {
        str key = value_key_at(file->metadata, i).string;
        if (str_strip_prefix(&key, t.from->name) && str_strip_prefix(&key, ".")) {
            translate_key(file, t.from, key, value_at(file->metadata, i));
        }
    }
    value_set(file->mem, file->metadata, "general.architecture", value_text(t.from->architecture));
    if (t.from->complete != NULL) {
        t.from->complete(file);
    }
    return model_store_rename(file, translate_tensor, &t, err);
}
