/* tier_key.c: a model's key, from its shape and a sample of its weights.
 *
 * Each setting and each tensor is hashed alone, and the hashes are joined by XOR, so that a folder
 * and its conversion, or a file and its split parts, have one key. Changing what is hashed would
 * orphan every saved slot. */
#include "cache/tier_key.h"

#include "cache/tier_record.h"

enum { SAMPLED_ROWS = 16, MAX_LIST_DEPTH = 8 };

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

static error_code add_tensor(const tensor_info *tensor, strbuf *text, error_info *err) {
    add_string(text, str_from(tensor->name));
    add_number(text, tensor->type);
    for (size_t i = 0; i < TENSOR_MAX_DIMS; i++) {
        add_number(text, tensor->dims[i]);
    }
    const size_t n_rows = tensor_row_count(tensor);
    const size_t n_sampled = size_min(n_rows, SAMPLED_ROWS);
    for (size_t i = 0; i < n_sampled; i++) {
        const size_t row = n_sampled > 1 ? i * (n_rows - 1) / (n_sampled - 1) : 0;
        char *bytes = strbuf_extend(text, weight_row_bytes(tensor->type, tensor->dims[0]));
        if (bytes == NULL) {
            return error_memory(err);
        }
        TRY(model_file_read_rows(tensor, row, row + 1, bytes, err));
    }
    return ERROR_NONE;
}

error_code tier_key_of_model(const model_file *file, tier_key *out, error_info *err) {
    strbuf text = {0};
    tier_key key = {0};
    fold_settings(model_file_metadata(file), &text, &key);
    error_code code = ERROR_NONE;
    for (size_t i = 0; i < model_file_tensor_count(file) && code == ERROR_NONE; i++) {
        const tensor_info *tensor = model_file_tensor_at(file, i);
        code = add_tensor(tensor, &text, err);
        model_file_done_reading(tensor);
        fold(&text, &key);
    }
    if (code == ERROR_NONE && text.failed) {
        code = error_memory(err);
    }
    strbuf_free(&text);
    if (code == ERROR_NONE) {
        *out = key;
    }
    return code;
}
