/* tokenizer_types.c: the keys that are read as flags or as ids, and where they may stand. */
#include "format/hf/tokenizer_types.h"

static const char *const FLAGS[] = {
    "add_bos_token",     "add_eos_token", "add_prefix_space", "byte_fallback", "ignore_merges",
    "individual_digits", "lstrip",        "normalized",       "rstrip",        "single_word",
    "special",           "split",         "use_regex",        "invert"};

typedef struct {
    const char *folder, *name;
    error_info *err;
} source;

static error_code refuse(source file, const char *key, value found, const char *wanted) {
    return error_set(file.err, ERROR_INPUT, "%s/%s: %s is %s, not %s", file.folder, file.name, key,
                     value_kind_name(found), wanted);
}

/* In `v`, and in what it holds down to `depth` levels below. */
static error_code check_flags(source file, value v, size_t depth) {
    for (size_t i = 0; i < COUNT_OF(FLAGS); i++) {
        const value flag = value_get(v, FLAGS[i]);
        if (value_is_set(flag) && flag.kind != VALUE_BOOL) {
            return refuse(file, FLAGS[i], flag, "true or false");
        }
    }
    for (size_t i = 0; depth > 0 && i < value_count(v); i++) {
        TRY(check_flags(file, value_at(v, i), depth - 1));
    }
    return ERROR_NONE;
}

static error_code check_ids(source file, value settings) {
    static const char *const KEYS[] = {"bos_token_id", "eos_token_id"};
    for (size_t k = 0; k < COUNT_OF(KEYS); k++) {
        const value ids = value_get(settings, KEYS[k]);
        const bool is_list = ids.kind == VALUE_LIST;
        for (size_t i = 0; i < (is_list ? value_count(ids) : 1); i++) {
            const value id = is_list ? value_at(ids, i) : ids;
            if (value_is_set(id) && id.kind != VALUE_INT) {
                return refuse(file, KEYS[k], id, "a token id");
            }
        }
    }
    return ERROR_NONE;
}

error_code hf_tokenizer_check_types(const char *folder, value root, value settings, value config,
                                    value generation, error_info *err) {
    const source tokenizer = {folder, "tokenizer.json", err};
    const source tokenizer_config = {folder, "tokenizer_config.json", err};
    TRY(check_flags(tokenizer, value_get(root, "model"), 0));
    TRY(check_flags(tokenizer, value_get(root, "added_tokens"), 1));
    TRY(check_flags(tokenizer, value_get(root, "pre_tokenizer"), SIZE_MAX));
    TRY(check_flags(tokenizer_config, settings, 0));
    TRY(check_flags(tokenizer_config, value_get(settings, "added_tokens_decoder"), 1));
    TRY(check_ids((source){folder, "config.json", err}, config));
    return check_ids((source){folder, "generation_config.json", err}, generation);
}
