/* key.c: a model's key, from its settings and the digests of its tensors.
 *
 * Each setting and each tensor is hashed alone, and the hashes are joined by XOR, so that a folder
 * and its conversion, or a file and its split parts, have one key. Changing what is hashed would
 * orphan every saved slot. */
#include "cache/tiers/key.h"

#include "cache/tiers/record.h"

enum { MAX_LIST_DEPTH = 8 };

static void add_number(strbuf *text, uint64_t number) {
    strbuf_add(text, (str){(const char *)&number, sizeof number});
}

static void add_string(strbuf *text, str string) {
    add_number(text, string.len);
    strbuf_add(text, string);
}

static void add_value(strbuf *text, value v, size_t depth) {
    if (v.kind == VALUE_FLOAT) {
        const float real = (float)v.real;
        strbuf_add(text, (str){(const char *)&real, sizeof real});
    } else if (v.kind == VALUE_INT || v.kind == VALUE_BOOL) {
        add_number(text, v.kind == VALUE_INT ? (uint64_t)v.integer : v.boolean);
    } else if (v.kind == VALUE_STRING || v.kind == VALUE_BIGINT) {
        add_string(text, v.string);
    } else if (v.kind == VALUE_LIST && depth < MAX_LIST_DEPTH) {
        add_number(text, value_count(v));
        for (size_t i = 0; i < value_count(v); i++) {
            add_value(text, value_at(v, i), depth + 1);
        }
    }
}

static void fold(strbuf *text, tier_key *key) {
    const tier_key part = tier_hash(text->ptr, text->len);
    for (size_t i = 0; i < sizeof key->bytes; i++) {
        key->bytes[i] ^= part.bytes[i];
    }
    strbuf_truncate(text, 0);
}

/* Names, licences, the chat template and sampling advice change no state, so they are left out. */
static void fold_settings(value metadata, strbuf *text, tier_key *key) {
    const value family = value_get(metadata, "general.architecture");
    const str prefix = family.kind == VALUE_STRING ? family.string : STR("");
    for (size_t i = 0; i < value_count(metadata); i++) {
        const str name = value_key_at(metadata, i).string;
        if (str_is(name, "general.architecture") ||
            (str_starts_with(name, prefix) && name.len > prefix.len &&
             name.ptr[prefix.len] == '.')) {
            add_string(text, name);
            add_value(text, value_at(metadata, i), 0);
            fold(text, key);
        }
    }
}

static void add_tensor(strbuf *text, const tensor_info *tensor, tensor_hash digest) {
    add_string(text, str_from(tensor->name));
    add_number(text, tensor->type);
    for (size_t i = 0; i < TENSOR_MAX_DIMS; i++) {
        add_number(text, tensor->dims[i]);
    }
    add_number(text, digest.low);
    add_number(text, digest.high);
}

error_code tier_key_of_model(const model_digest *digest, tier_key *out, error_info *err) {
    const model_file *file = model_digest_file(digest);
    strbuf text = {0};
    tier_key key = {0};
    fold_settings(model_file_metadata(file), &text, &key);
    for (size_t i = 0; i < model_file_tensor_count(file); i++) {
        add_tensor(&text, model_file_tensor_at(file, i), model_digest_of(digest, i));
        fold(&text, &key);
    }
    const bool has_failed = text.failed;
    strbuf_free(&text);
    if (has_failed) {
        return error_memory(err);
    }
    *out = key;
    return ERROR_NONE;
}
