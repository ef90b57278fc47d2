/* vocabulary.c: nothing is guessed. What cannot be settled is left for the tokenizer to
 * refuse. */
#include "format/gguf/vocabulary.h"

#include "format/hf/tokenizer_rules.h"

/* A published vocabulary is known by a special token at its id, which fine-tuning leaves alone. */
static const struct {
    size_t id;
    const char *spelling;
    const char *split_rule;
} PUBLISHED[] = {
    {248044, "<|endoftext|>", "qwen35"}, {200002, "<|return|>", "gpt-4o"},
    {151643, "<|endoftext|>", "qwen2"},  {128009, "<|eot_id|>", "llama-bpe"},
    {50256, "<|endoftext|>", "gpt-2"},
};

static void name_split_rule(arena *mem, value metadata) {
    const value tokens = value_get(metadata, "tokenizer.ggml.tokens");
    for (size_t i = 0; i < COUNT_OF(PUBLISHED) && split_rule_is_unnamed(metadata); i++) {
        if (value_is_text(value_at(tokens, PUBLISHED[i].id), PUBLISHED[i].spelling)) {
            value_set(mem, metadata, "tokenizer.ggml.pre", value_text(PUBLISHED[i].split_rule));
        }
    }
}

void gguf_vocabulary_complete(arena *mem, value metadata) {
    const value model = value_get(metadata, "tokenizer.ggml.model");
    if (value_is_text(model, "gpt2")) {
        name_split_rule(mem, metadata);
    }
    /* SentencePiece's default is Llama 2's space before the text, which Gemma does not have. */
    if (value_is_text(model, "llama") &&
        value_is_text(value_get(metadata, "general.architecture"), "gemma3") &&
        !value_is_set(value_get(metadata, "tokenizer.ggml.add_space_prefix"))) {
        value_set(mem, metadata, "tokenizer.ggml.add_space_prefix", value_bool(false));
    }
}
