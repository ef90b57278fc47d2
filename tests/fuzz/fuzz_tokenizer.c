/* fuzz_tokenizer.c: a choice of tokenizer and a text, which decodes to what it was. The last choice
 * is a vocabulary that comes first, as JSON. A user's text never gives a control token. */
#include <stdlib.h>
#include <utf8proc.h>

#include "base/json.h"
#include "base/utf8.h"
#include "fuzz/fuzz.h"
#include "tokenizer/byte_level.h"
#include "tokenizer/sentencepiece.h"

static const struct {
    const char *model, *pre;
    bool normalises;
} KINDS[] = {
    {"gpt2", "gpt-2", false},  {"gpt2", "llama-bpe", false}, {"gpt2", "gpt-4o", false},
    {"gpt2", "smollm", false}, {"gpt2", "qwen2", true},      {"gpt2", "qwen35", true},
    {"llama", "", false},      {"gemma4", "", false},
};

static tokenizer *tokenizers[COUNT_OF(KINDS)];

void fuzz_prepare_tokenizers(void) {
    for (size_t i = 0; i < COUNT_OF(KINDS) && tokenizers[i] == NULL; i++) {
        arena *mem = arena_create();
        const value metadata = fuzz_vocabulary(mem, KINDS[i].model);
        value_set(mem, metadata, "tokenizer.ggml.pre", value_text(KINDS[i].pre));
        value_set(mem, metadata, KEY_NFC, value_bool(KINDS[i].normalises));
        MUST(tokenizer_create(metadata, &tokenizers[i], &fuzz_err));
        arena_destroy(mem);
    }
}

static error_code round_trip(const tokenizer *tok, str text, const encode_options *options,
                             strbuf *out) {
    token_list tokens = {0};
    const error_code code = tokenizer_encode(tok, text, options, &tokens, &fuzz_err);
    strbuf_truncate(out, 0);
    MUST(tokenizer_decode(tok, tokens.ids, tokens.n_ids, options->origins == NULL, out, &fuzz_err));
    token_list_free(&tokens);
    return code;
}

static void check_known(arena *mem, size_t kind, str text) {
    uint8_t *origins = arena_alloc(mem, text.len, 1);
    ASSERT(origins != NULL);
    memset(origins, ORIGIN_USER, text.len);
    strbuf again = {0};
    /* Control tokens are left out of this decoding, so one that matched would be missed. */
    MUST(round_trip(tokenizers[kind], text, &(encode_options){true, true, origins, 0}, &again));
    const bool is_byte_level = strcmp(KINDS[kind].model, "gpt2") == 0;
    if (KINDS[kind].normalises && utf8_is_valid(text)) {
        utf8proc_uint8_t *normal = NULL;
        const utf8proc_ssize_t len =
            utf8proc_map((const utf8proc_uint8_t *)text.ptr, (utf8proc_ssize_t)text.len, &normal,
                         UTF8PROC_STABLE | UTF8PROC_COMPOSE);
        ASSERT(len >= 0 && str_equal(strbuf_str(&again), (str){(char *)normal, (size_t)len}));
        free(normal);
    } else if (is_byte_level ? !KINDS[kind].normalises
                             : str_find(text, STR(SPACE_MARK), 0) == SIZE_MAX) {
        ASSERT(str_equal(strbuf_str(&again), text));
    }
    MUST(round_trip(tokenizers[kind], text, &(encode_options){.parse_special = true}, &again));
    ASSERT(!is_byte_level || KINDS[kind].normalises || str_equal(strbuf_str(&again), text));
    strbuf_free(&again);
}

void fuzz_use_tokenizer(const tokenizer *tok, str text) {
    strbuf again = {0};
    /* A vocabulary may lack a byte of the text. */
    const error_code code = round_trip(tok, text, &(encode_options){true, true, NULL, 0}, &again);
    ASSERT(code == ERROR_NONE || code == ERROR_INPUT);
    strbuf_free(&again);
    token_index *index = NULL;
    MUST(token_index_create(tok, tokenizer_vocab_size(tok), &index, &fuzz_err));
    MUST(token_index_prepare(index, &fuzz_err));
    token_index_destroy(index);
}

bool fuzz_tokenizer(arena *mem, str input) {
    const size_t kind = fuzz_take_choice(&input, COUNT_OF(KINDS) + 1);
    if (kind < COUNT_OF(KINDS)) {
        check_known(mem, kind, input);
        return true;
    }
    value metadata = {0};
    tokenizer *tok = NULL;
    if (json_parse(mem, fuzz_take_part(mem, &input), &metadata, &fuzz_err) != ERROR_NONE ||
        tokenizer_create(metadata, &tok, &fuzz_err) != ERROR_NONE) {
        return false;
    }
    fuzz_use_tokenizer(tok, input);
    tokenizer_destroy(tok);
    return true;
}
