/* tiktoken.c: each line is a token in base64 and its rank, which is also its id. tiktoken joins the
 * two neighbours that make the token of the lowest rank, so every way to cut a token in two tokens
 * is a merge, in the order of the ranks. */
#include "format/hf/tiktoken.h"

#include <nettle/base64.h>

#include "base/json.h"
#include "base/os.h"
#include "base/utf8.h"
#include "format/hf/tokenizer_rules.h"

enum { MAX_TOKEN_BYTES = 512 };

static const struct {
    const char *model_type; /* its start */
    const char *split_rule;
} FAMILIES[] = {{"kimi", "kimi-k2"}, {"qwen4", "qwen35"}};

static const char PIPELINE[] =
    "{\"model\": {\"type\": \"BPE\", \"ignore_merges\": true}, \"pre_tokenizer\": {\"type\": "
    "\"Sequence\", \"pretokenizers\": [{\"type\": \"Split\", \"behavior\": \"Isolated\", "
    "\"pattern\": {}}, {\"type\": \"ByteLevel\", \"use_regex\": false}]}, \"normalizer\": "
    "{\"type\": \"NFC\"}}";

static const split_rule *rule_of(value config) {
    const value type = value_get(config, "model_type");
    for (size_t i = 0; type.kind == VALUE_STRING && i < COUNT_OF(FAMILIES); i++) {
        if (str_starts_with(type.string, str_from(FAMILIES[i].model_type))) {
            return split_rule_named(str_from(FAMILIES[i].split_rule));
        }
    }
    return NULL;
}

/* Byte-level vocabularies spell the bytes that do not print as the characters from U+0100 on. */
static uint32_t character_of(uint8_t byte) {
    return byte <= ' '                  ? 0x100 + byte
           : byte >= 127 && byte <= 160 ? 0x100 + 33 + (byte - 127)
           : byte == 173                ? 0x100 + 67
                                        : byte;
}

static bool read_line(arena *mem, str line, value vocab) {
    const size_t space = str_find(line, STR(" "), 0);
    uint8_t bytes[MAX_TOKEN_BYTES];
    size_t n_bytes = sizeof bytes, len = 0;
    struct base64_decode_ctx decoder;
    base64_decode_init(&decoder);
    value rank = {0};
    error_info ignored;
    if (space == 0 || space > MAX_TOKEN_BYTES ||
        !base64_decode_update(&decoder, &n_bytes, bytes, space, line.ptr) ||
        !base64_decode_final(&decoder) ||
        json_parse(mem, str_slice(line, space, line.len), &rank, &ignored) != ERROR_NONE ||
        rank.kind != VALUE_INT || (uint64_t)rank.integer != value_count(vocab)) {
        return false;
    }
    char spelling[2 * MAX_TOKEN_BYTES + 2];
    for (size_t i = 0; i < n_bytes; i++) {
        len += utf8_encode(character_of(bytes[i]), spelling + len);
    }
    value_set_key(mem, vocab, value_str_copy(mem, (str){spelling, len}), rank);
    return true;
}

static value merges_of(arena *mem, value vocab) {
    const value merges = value_list_create(mem);
    for (size_t id = 0; id < value_count(vocab); id++) {
        const str token = value_key_at(vocab, id).string;
        for (size_t cut = 1; cut < token.len; cut++) {
            const str left = str_slice(token, 0, cut), right = str_slice(token, cut, token.len);
            if (value_is_set(value_get_str(vocab, left)) &&
                value_is_set(value_get_str(vocab, right))) {
                const char *merge = arena_printf(mem, "%.*s %.*s", (int)left.len, left.ptr,
                                                 (int)right.len, right.ptr);
                value_push(mem, merges, merge != NULL ? value_text(merge) : value_null());
            }
        }
    }
    return merges;
}

error_code hf_tiktoken_read(arena *mem, const char *path, value config, value settings, value *out,
                            error_info *err) {
    const split_rule *rule = rule_of(config);
    if (rule == NULL) {
        return error_set(err, ERROR_UNSUPPORTED,
                         "%s does not say how this model splits text; add the tokenizer.json that "
                         "transformers' save_pretrained writes, or download a GGUF",
                         path);
    }
    str rest = {0};
    TRY(os_read_whole(mem, path, &rest, err));
    str_strip_prefix(&rest, "\xEF\xBB\xBF");
    const value vocab = value_dict_create(mem);
    for (size_t n_lines = 1; rest.len > 0 || n_lines == 1; n_lines++) {
        const size_t end = size_min(str_find(rest, STR("\n"), 0), rest.len);
        if (!read_line(mem, str_trim(str_slice(rest, 0, end)), vocab)) {
            return arena_failed(mem)
                       ? error_memory(err)
                       : error_set(err, ERROR_INPUT,
                                   "%s: line %zu is not a token in base64 and the next rank; "
                                   "download the file again",
                                   path, n_lines);
        }
        rest = str_trim(str_slice(rest, end, rest.len));
    }
    const char *next_id = arena_printf(mem, "%zu", value_count(vocab));
    if (next_id != NULL &&
        !value_is_set(value_get(value_get(settings, "added_tokens_decoder"), next_id))) {
        return error_set(err, ERROR_INPUT,
                         "%s has %s tokens, but tokenizer_config.json lists no special token that "
                         "follows them; one of the two is cut short or missing",
                         path, next_id);
    }
    value root = {0};
    TRY(json_parse(mem, str_from(PIPELINE), &root, err));
    const value split = value_at(value_get(value_get(root, "pre_tokenizer"), "pretokenizers"), 0);
    value_set(mem, value_get(split, "pattern"), "Regex", value_text(rule->patterns[0]));
    value_set(mem, root, "normalizer", rule->nfc ? value_get(root, "normalizer") : value_null());
    value_set(mem, value_get(root, "model"), "vocab", vocab);
    value_set(mem, value_get(root, "model"), "merges", merges_of(mem, vocab));
    *out = root;
    return arena_failed(mem) ? error_memory(err) : ERROR_NONE;
}
