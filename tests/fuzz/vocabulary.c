/* vocabulary.c: the small vocabulary that the targets share. */
#include "base/utf8.h"
#include "fuzz/fuzz.h"
#include "tokenizer/vocab.h"

static const char *const CONTROLS[] = {
    "<s>",
    "</s>",
    "<|im_start|>",
    "<|im_end|>",
    "<|turn>",
    "<turn|>",
    "<|think|>",
    "<|start|>",
    "<|tool_response>",
    "<tool_response|>",
    "<|end|>",
    "<|channel|>",
    "<|message|>",
    "<|constrain|>",
    "<|call|>",
    "<|return|>",
    "<|eot_id|>",
    "<|python_tag|>",
    "<|start_header_id|>",
    "<|end_header_id|>",
    "[INST]",
    "[/INST]",
    "[TOOL_CALLS]",
    "[CALL_ID]",
    "[ARGS]",
    "[THINK]",
    "[/THINK]",
    "[TOOL_RESULTS]",
    "[/TOOL_RESULTS]",
    "｜DSML｜",
    "<|eom|>",
    "<|tool_calls_section_begin|>",
    "<|tool_call_begin|>",
    "<｜tool▁calls▁begin｜>",
    "<｜tool▁sep｜>",
};
static const char *const MARKERS[] = {
    "<think>",      "</think>",   "<tool_call>", "</tool_call>", "<|\"|>",       "<|tool_call>",
    "<tool_call|>", "<|channel>", "<channel|>",  "<arg_key>",    "</arg_value>",
};
/* The last two end inside a character, and so are only for byte-level vocabularies. */
static const char *const MERGES[][2] = {
    {"a", "a"},  {"aa", "a"},  {"aa", "aa"}, {"a", "b"},  {" ", " "},    {" ", "a"},
    {" a", "b"}, {"\n", "\n"}, {"\"", ":"},  {"\"", ","}, {"\"", "}"},   {"{", "\""},
    {"1", "0"},  {"10", "0"},  {"\\", "n"},  {"<", "/"},  {"a", "\xC3"}, {"\xE6", "\x97"},
};

tokenizer *fuzz_tok;
token_index *fuzz_index;

static uint32_t letter_of(uint8_t byte, bool is_byte_level) {
    if (!is_byte_level) {
        return byte == ' ' ? 0x2581 : byte;
    }
    return byte <= ' '                    ? 0x100u + byte
           : byte >= 0x7F && byte <= 0xA0 ? 0x121u + byte - 0x7F
           : byte == 0xAD                 ? 0x143
                                          : byte;
}

static const char *spell(arena *mem, str bytes, bool is_byte_level) {
    char *text = arena_alloc(mem, bytes.len + 1, UTF8_MAX_BYTES);
    ASSERT(text != NULL);
    for (size_t i = 0, len = 0; i < bytes.len; i++) {
        len += utf8_encode(letter_of((uint8_t)bytes.ptr[i], is_byte_level), text + len);
    }
    return text;
}

static void add(arena *mem, value metadata, const char *spelling, token_type type) {
    value_push(mem, value_get(metadata, "tokenizer.ggml.tokens"), value_text(spelling));
    value_push(mem, value_get(metadata, "tokenizer.ggml.token_type"), value_int(type));
}

value fuzz_vocabulary(arena *mem, const char *model) {
    const bool is_byte_level = strcmp(model, "gpt2") == 0;
    const value metadata = value_dict_create(mem);
    const value merges = value_list_create(mem);
    value_set(mem, metadata, "tokenizer.ggml.model", value_text(model));
    value_set(mem, metadata, "tokenizer.ggml.pre", value_text("gpt-2"));
    value_set(mem, metadata, "tokenizer.ggml.tokens", value_list_create(mem));
    value_set(mem, metadata, "tokenizer.ggml.token_type", value_list_create(mem));
    value_set(mem, metadata, "tokenizer.ggml.bos_token_id", value_int(0));
    value_set(mem, metadata, "tokenizer.ggml.eos_token_id", value_int(1));
    for (size_t i = 0; i < COUNT_OF(CONTROLS); i++) {
        add(mem, metadata, CONTROLS[i], TOKEN_CONTROL);
    }
    for (size_t i = 0; i < COUNT_OF(MARKERS); i++) {
        add(mem, metadata, MARKERS[i], TOKEN_USER_DEFINED);
    }
    for (unsigned byte = 0; byte < 256; byte++) {
        if (is_byte_level || (byte > 0 && byte < 0x80)) {
            add(mem, metadata, spell(mem, (str){&(char){(char)byte}, 1}, is_byte_level),
                TOKEN_NORMAL);
        }
        if (!is_byte_level) {
            add(mem, metadata, arena_printf(mem, "<0x%02X>", byte), TOKEN_BYTE);
        }
    }
    for (size_t i = 0; i < COUNT_OF(MERGES) - (is_byte_level ? 0 : 2); i++) {
        const char *left = spell(mem, str_from(MERGES[i][0]), is_byte_level);
        const char *right = spell(mem, str_from(MERGES[i][1]), is_byte_level);
        add(mem, metadata, arena_printf(mem, "%s%s", left, right), TOKEN_NORMAL);
        value_push(mem, merges, value_text(arena_printf(mem, "%s %s", left, right)));
    }
    if (strcmp(model, "llama") != 0) {
        value_set(mem, metadata, "tokenizer.ggml.merges", merges);
    }
    return metadata;
}

void fuzz_prepare_vocabulary(void) {
    if (fuzz_tok == NULL) {
        arena *mem = arena_create();
        MUST(tokenizer_create(fuzz_vocabulary(mem, "gpt2"), &fuzz_tok, &fuzz_err));
        MUST(token_index_create(fuzz_tok, tokenizer_vocab_size(fuzz_tok), &fuzz_index, &fuzz_err));
        MUST(token_index_prepare(fuzz_index, &fuzz_err));
        arena_destroy(mem);
    }
}
