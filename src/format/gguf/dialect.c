/* dialect.c: drafters as BeeLlama.cpp, ik_llama.cpp and Lucebox write them. Their keys and
 * tensors get llama.cpp's names, so that nothing else knows of them. */
#include "format/gguf/gguf.h"
#include "format/gguf/vocabulary.h"

typedef struct {
    const char *theirs;
    const char *ours; /* NULL drops it */
} renaming;

typedef struct {
    const char *ending; /* of their architecture's name */
    const char *architecture;
    const renaming *keys; /* theirs omit the architecture */
    const renaming *tensors;
} dialect;

static const char TAPS[] = "dflash.target_layers";

static const renaming DFLASH_KEYS[] = {
    {"dflash.block_size", "dflash.block_size"},
    {"dflash.mask_token_id", "tokenizer.ggml.mask_token_id"},
    {"dflash.target_layer_ids", TAPS},
    {0},
};

static const renaming DFLASH_TENSORS[] = {
    {"dflash_fc.weight", "fc.weight"},
    {"dflash.fc.weight", "fc.weight"},
    {"dflash_hidden_norm.weight", "enc.output_norm.weight"},
    {"dflash.hidden_norm.weight", "enc.output_norm.weight"},
    {0},
};

static const renaming ASSISTANT_KEYS[] = {
    {"backbone_embedding_length", "gemma4-assistant.embedding_length_out"},
    {0},
};

static const renaming ASSISTANT_TENSORS[] = {
    {"mtp_pre_proj.weight", "nextn.pre_projection.weight"},
    {"mtp_post_proj.weight", "nextn.post_projection.weight"},
    {"mtp_centroids.weight", NULL},
    {"mtp_token_ordering.weight", NULL},
    {"masked_embd_centroids.weight", NULL},
    {"masked_embd_ordering", NULL},
    {0},
};

static const dialect DIALECTS[] = {
    {"dflash-draft", "dflash", DFLASH_KEYS, DFLASH_TENSORS},
    {"gemma4_mtp", "gemma4-assistant", ASSISTANT_KEYS, ASSISTANT_TENSORS},
    {"gemma4-assistant", "gemma4-assistant", ASSISTANT_KEYS, ASSISTANT_TENSORS},
};

typedef struct {
    model_file *file;
    const dialect *from;
    bool has_ffn_norm; /* otherwise that norm is named after the attention that it follows */
} translation;

static const renaming *find(const renaming *list, str name) {
    while (list->theirs != NULL && !str_is(name, list->theirs)) {
        list++;
    }
    return list->theirs != NULL ? list : NULL;
}

/* They count the outputs of layers, and llama.cpp the inputs. */
static value shifted(arena *mem, value layers) {
    const value ours = value_list_create(mem);
    for (size_t i = 0; i < value_count(layers); i++) {
        const value id = value_at(layers, i);
        const bool is_layer = id.kind == VALUE_INT && id.integer < INT32_MAX;
        value_push(mem, ours, is_layer ? value_int(id.integer + 1) : value_null());
    }
    return ours;
}

static void translate_key(const translation *t, str key, value v) {
    arena *mem = t->file->mem;
    /* Their converters always write false, and their windowed layers are causal all the same. */
    if (str_is(key, "attention.causal") && v.kind == VALUE_BOOL && !v.boolean) {
        return;
    }
    const renaming *row = find(t->from->keys, key);
    const char *ours =
        row != NULL ? row->ours : arena_printf(mem, "%s.%.*s", t->from->architecture, STR_ARG(key));
    if (ours != NULL) {
        value_set(mem, t->file->metadata, ours, ours == TAPS ? shifted(mem, v) : v);
    }
}

static const char *translate_tensor(void *context, const char *name) {
    const translation *t = context;
    str stem = str_from(name);
    const renaming *row = find(t->from->tensors, stem);
    if (row != NULL) {
        return row->ours;
    }
    return !t->has_ffn_norm && str_strip_suffix(&stem, "post_attention_norm.weight")
               ? arena_printf(t->file->mem, "%.*sffn_norm.weight", STR_ARG(stem))
               : name;
}

static const dialect *dialect_of(str architecture) {
    for (size_t i = 0; i < COUNT_OF(DIALECTS); i++) {
        if (str_ends_with(architecture, str_from(DIALECTS[i].ending))) {
            return &DIALECTS[i];
        }
    }
    return NULL;
}

str gguf_dialect_architecture(str name) {
    return dialect_of(name) != NULL ? str_from(dialect_of(name)->architecture)
                                    : gguf_ollama_architecture(name);
}

error_code gguf_dialect_translate(model_file *file, error_info *err) {
    gguf_vocabulary_complete(file->mem, file->metadata);
    const value name = value_get(file->metadata, "general.architecture");
    translation t = {file, .has_ffn_norm = model_file_find(file, "blk.0.ffn_norm.weight") != NULL};
    t.from = name.kind == VALUE_STRING ? dialect_of(name.string) : NULL;
    if (t.from == NULL) {
        return ERROR_NONE;
    }
    const size_t n_keys = value_count(file->metadata);
    for (size_t i = 0; i < n_keys; i++) {
        str key = value_key_at(file->metadata, i).string;
        if (str_strip_prefix(&key, name.string.ptr) && str_strip_prefix(&key, ".")) {
            translate_key(&t, key, value_at(file->metadata, i));
        }
    }
    value_set(file->mem, file->metadata, "general.architecture", value_text(t.from->architecture));
    return model_store_rename(file, translate_tensor, &t, err);
}
