/* tokenizer_rules.c: the tables of split rules and of markers that stay visible. */
#include "format/hf/tokenizer_rules.h"

#define CONTRACTION "(?i:'s|'t|'re|'ve|'m|'ll|'d)"
#define LEAD "[^\\r\\n\\p{L}\\p{N}]?"
#define UPPER "[\\p{Lu}\\p{Lt}\\p{Lm}\\p{Lo}\\p{M}]"
#define LOWER "[\\p{Ll}\\p{Lm}\\p{Lo}\\p{M}]"
#define SPACES "|\\s*[\\r\\n]+|\\s+(?!\\S)|\\s+"

#define LETTER_RUNS(digits)                                                                        \
    CONTRACTION "|" LEAD "\\p{L}+|" digits "| ?[^\\s\\p{L}\\p{N}]+[\\r\\n]*" SPACES
#define CASED_RUNS(ending, digits)                                                                 \
    LEAD UPPER "*" LOWER "+" ending "|" LEAD UPPER "+" LOWER "*" ending "|" digits                 \
               "| ?[^\\s\\p{L}\\p{N}]+[\\r\\n/]*" SPACES

static const split_rule RULES[] = {
    {.names = {"gpt-2", "phi-2", "gigachat", "mellum", "a.x-4.0"},
     .patterns = {SPLIT_PATTERN_GPT2}},
    {.names = {"olmo", "mpt"}, .patterns = {SPLIT_PATTERN_GPT2}, .nfc = true},
    {.names = {"smollm", "starcoder", "refact", "codeshell", "exaone", "minerva-7b"},
     .patterns = {SPLIT_PATTERN_DIGIT, SPLIT_PATTERN_GPT2}},
    {.names = {"llama-bpe", "llama3", "llama-v3", "falcon3", "midm-2.0"},
     .patterns = {LETTER_RUNS("\\p{N}{1,3}")},
     .whole_words = true,
     .add_bos = true},
    {.names = {"smaug-bpe", "dbrx"}, .patterns = {LETTER_RUNS("\\p{N}{1,3}")}},
    {.names = {"qwen2", "deepseek-r1-qwen", "megrez", "kormo"},
     .patterns = {LETTER_RUNS("\\p{N}")},
     .nfc = true},
    {.names = {"stablelm2"}, .patterns = {LETTER_RUNS("\\p{N}")}},
    {.names = {"qwen35"},
     .patterns = {CONTRACTION "|" LEAD "[\\p{L}\\p{M}]+|\\p{N}"
                              "| ?[^\\s\\p{L}\\p{M}\\p{N}]+[\\r\\n]*" SPACES},
     .nfc = true},
    {.names = {"gpt-4o", "llama4"},
     .patterns = {CASED_RUNS(CONTRACTION "?", "\\p{N}{1,3}")},
     .whole_words = true},
    {.names = {"tekken", "pixtral"},
     .patterns = {CASED_RUNS("", "\\p{N}")},
     .whole_words = true,
     .add_bos = true},
};

bool split_rule_is_unnamed(value metadata) {
    const value name = value_get(metadata, "tokenizer.ggml.pre");
    return name.kind != VALUE_STRING || name.string.len == 0 || value_is_text(name, "default");
}

const split_rule *split_rule_named(str name) {
    for (size_t r = 0; r < COUNT_OF(RULES); r++) {
        for (size_t i = 0; i < SPLIT_MAX_NAMES && RULES[r].names[i] != NULL; i++) {
            if (str_is(name, RULES[r].names[i])) {
                return &RULES[r];
            }
        }
    }
    return NULL;
}

static bool same_patterns(const split_rule *a, const split_rule *b) {
    for (size_t i = 0; i < SPLIT_MAX_PATTERNS; i++) {
        const char *left = a->patterns[i];
        const char *right = b->patterns[i];
        if (left != NULL && right != NULL ? strcmp(left, right) != 0 : left != right) {
            return false;
        }
    }
    return true;
}

const split_rule *split_rule_like(const split_rule *wanted) {
    const split_rule *closest = NULL;
    for (size_t r = 0; r < COUNT_OF(RULES); r++) {
        const split_rule *rule = &RULES[r];
        const bool exact = rule->nfc == wanted->nfc && rule->whole_words == wanted->whole_words;
        if (same_patterns(rule, wanted) && (closest == NULL || exact)) {
            closest = rule;
        }
    }
    return closest;
}

bool token_stays_visible(str spelling) {
    static const char *const VISIBLE[] = {
        "<|channel|>",      "<|message|>",      "<|start|>",    "<|constrain|>",
        "<|channel>",       "<channel|>",       "<|tool_call>", "<tool_call|>",
        "<|tool_response>", "<tool_response|>", "<|\"|>",
    };
    for (size_t i = 0; i < COUNT_OF(VISIBLE); i++) {
        if (str_is(spelling, VISIBLE[i])) {
            return true;
        }
    }
    return false;
}
