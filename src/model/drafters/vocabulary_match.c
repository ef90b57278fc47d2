/* vocabulary_match.c: compares two files' tokens, id by id. */
#include "model/drafters/vocabulary_match.h"

/* Models of one line pad their vocabularies to different sizes, and may give a few spare ids a
 * meaning. Such tokens only cost acceptance; more of them mean another tokenizer. */
enum { TOKENS_PER_MISMATCH = 100 };

enum { TOKEN_TYPE_NORMAL = 1, TOKEN_TYPE_BYTE = 6 };

static value vocabulary_key(const model_file *file, const char *key) {
    return value_get(model_file_metadata(file), key);
}

static bool is_text_token(const model_file *file, size_t id) {
    const value type = value_at(vocabulary_key(file, "tokenizer.ggml.token_type"), id);
    return type.kind != VALUE_INT || type.integer == TOKEN_TYPE_NORMAL ||
           type.integer == TOKEN_TYPE_BYTE;
}

static str spelling(value tokens, size_t id) {
    const value token = value_at(tokens, id);
    return token.kind == VALUE_STRING ? token.string : STR("");
}

error_code vocabulary_match(const model_file *target, const model_file *file, error_info *err) {
    const value ours = vocabulary_key(target, "tokenizer.ggml.tokens");
    const value theirs = vocabulary_key(file, "tokenizer.ggml.tokens");
    const size_t n_ids = size_max(value_count(ours), value_count(theirs));
    if (value_count(ours) == 0 || value_count(theirs) == 0) {
        return ERROR_NONE;
    }
    size_t n_differing = 0;
    size_t first = 0;
    for (size_t id = 0; id < n_ids; id++) {
        const bool matters = (id < value_count(ours) && is_text_token(target, id)) ||
                             (id < value_count(theirs) && is_text_token(file, id));
        if (matters && !str_equal(spelling(ours, id), spelling(theirs, id)) && n_differing++ == 0) {
            first = id;
        }
    }
    if (n_differing <= n_ids / TOKENS_PER_MISMATCH) {
        return ERROR_NONE;
    }
    return error_set(err, ERROR_INPUT,
                     "its vocabulary of %zu tokens is not the model's, of %zu: %zu ids differ, and "
                     "id %zu is \"%.40s\" here but \"%.40s\" there; a drafter needs the model's "
                     "own tokenizer",
                     value_count(theirs), value_count(ours), n_differing, first,
                     spelling(theirs, first).ptr, spelling(ours, first).ptr);
}
