/* tokenizer_rules.c: the tables of split rules and of markers that stay visible. */
#include "format/hf/tokenizer_rules.h"

#define CONTRACTION "(?i:'s|'t|'re|'ve|'m|'ll|'d)"
#define LEAD "[^\\r\\n\\p{L}\\p{N}]?"
#define UPPER "[\\p{Lu}\\p{Lt}\\p{Lm}\\p{Lo}\\p{M}]"
#define LOWER "[\\p{Ll}\\p{Lm}\\p{Lo}\\p{M}]"
#define SPACES "|\\s*[\\r\\n]+|\\s+(?!\\S)|\\s+"

/* What follows the letters: digits, other characters with what they take along, and space. */
#define OTHER_RUNS(digits, along) "|" digits "| ?[^\\s\\p{L}\\p{N}]+" along SPACES
#define LETTER_RUNS(digits) CONTRACTION "|" LEAD "\\p{L}+" OTHER_RUNS(digits, "[\\r\\n]*")
#define CASES(upper, lower, ending)                                                                \
    LEAD upper "*" lower "+" ending "|" LEAD upper "+" lower "*" ending
#define CASED_RUNS(ending, digits) CASES(UPPER, LOWER, ending) OTHER_RUNS(digits, "[\\r\\n/]*")
#define DIGITS_FROM_RIGHT "\\p{N}{1,3}(?=(?:\\p{N}{3})*(?!\\p{N}))|\\p{N}{1,2}"
#define KIMI(upper, lower)                                                                         \
    "[\\p{Han}]+|" CASES(upper, lower, CONTRACTION "?") OTHER_RUNS("\\p{N}{1,3}", "[\\r\\n]*")

#define CHINESE_AND_KANA "[\u4E00-\u9FA5\u3040-\u309F\u30A0-\u30FF]+"
#define DEEPSEEK_ASIAN "[\u4E00-\u9FA5\u0800-\u4E00\uAC00-\uD7FF]+"
#define DEEPSEEK_PUNCTUATION "\\s?[!-/:-~\uFF01-\uFF0F\uFF1A-\uFF5E\u2018-\u201F\u3000-\u3002]+"
/* The letters that have a case, as DeepSeek LLM's tokenizer.json lists them. */
#define DEEPSEEK_LETTERS                                                                           \
    "\\s?["                                                                                        \
    "A-Za-z\u00B5\u00C0-\u00D6\u00D8-\u00F6\u00F8-\u01BA\u01BC-\u01BF\u01C4-\u0293\u0295-\u02AF"   \
    "\u0370-\u0373\u0376\u0377\u037B-\u037D\u037F\u0386\u0388-\u038A\u038C\u038E-\u03A1\u03A3-"    \
    "\u03F5\u03F7-\u0481\u048A-\u052F\u0531-\u0556\u10A0-\u10C5\u13A0-\u13F5\u13F8-\u13FD\u1C90"   \
    "-\u1CBA\u1CBD-\u1CBF\u1D00-\u1D2B\u1D6B-\u1D77\u1D79-\u1D9A\u1E00-\u1F15\u1F18-\u1F1D"        \
    "\u1F20-\u1F45\u1F48-\u1F4D\u1F50-\u1F57\u1F59\u1F5B\u1F5D\u1F5F-\u1F7D\u1F80-\u1FB4\u1FB6-"   \
    "\u1FBC\u1FBE\u1FC2-\u1FC4\u1FC6-\u1FCC\u1FD0-\u1FD3\u1FD6-\u1FDB\u1FE0-\u1FEC\u1FF2-\u1FF4"   \
    "\u1FF6-\u1FFC\u2102\u2107\u210A-\u2113\u2115\u2119-\u211D\u2124\u2126\u2128\u212A-\u212D"     \
    "\u212F-\u2134\u2139\u213C-\u213F\u2145-\u2149\u214E\u2183\u2184\u2C00-\u2C7B\u2C7E-\u2CE4"    \
    "\u2CEB-\u2CEE\u2CF2\u2CF3\uA640-\uA66D\uA680-\uA69B\uA722-\uA76F\uA771-\uA787\uA78B-\uA78E"   \
    "\uAB70-\uABBF\uFB00-\uFB06\uFB13-\uFB17\uFF21-\uFF3A\uFF41-\uFF5A\U00010400-\U0001044F"       \
    "\U000104B0-\U000104D3\U000104D8-\U000104FB\U00010C80-\U00010CB2\U00010CC0-\U00010CF2"         \
    "\U000118A0-\U000118DF\U0001E900-\U0001E943"                                                   \
    "]+"

static const split_rule RULES[] = {
    {.names = {"gpt-2", "phi-2", "gigachat", "mellum", "a.x-4.0", "trillion", "granite-docling",
               "exaone4", "jais"},
     .patterns = {SPLIT_PATTERN_GPT2}},
    {.names = {"olmo", "mpt"}, .patterns = {SPLIT_PATTERN_GPT2}, .nfc = true},
    {.names = {"smollm", "starcoder", "refact", "codeshell", "exaone", "minerva-7b", "mellum2"},
     .patterns = {SPLIT_PATTERN_DIGIT, SPLIT_PATTERN_GPT2}},
    {.names = {"command-r"}, .patterns = {SPLIT_PATTERN_DIGIT, SPLIT_PATTERN_GPT2}, .nfc = true},
    {.names = {"llama-bpe", "llama3", "llama-v3", "falcon3", "midm-2.0", "falcon-h1", "lfm2"},
     .patterns = {LETTER_RUNS("\\p{N}{1,3}")},
     .whole_words = true,
     .add_bos = true},
    {.names = {"glm4", "glm5"}, .patterns = {LETTER_RUNS("\\p{N}{1,3}")}, .whole_words = true},
    {.names = {"smaug-bpe", "dbrx", "chatglm-bpe"}, .patterns = {LETTER_RUNS("\\p{N}{1,3}")}},
    {.names = {"qwen2", "deepseek-r1-qwen", "megrez", "kormo", "f2llmv2"},
     .patterns = {LETTER_RUNS("\\p{N}")},
     .nfc = true},
    {.names = {"stablelm2", "solar-open", "domyn-edge", "hunyuan", "grok-2"},
     .patterns = {LETTER_RUNS("\\p{N}")}},
    {.names = {"qwen35"},
     .patterns = {CONTRACTION "|" LEAD "[\\p{L}\\p{M}]+|\\p{N}"
                              "| ?[^\\s\\p{L}\\p{M}\\p{N}]+[\\r\\n]*" SPACES},
     .nfc = true},
    {.names = {"gpt-4o", "llama4", "kanana2", "talkie", "inkling2"},
     .patterns = {CASED_RUNS(CONTRACTION "?", "\\p{N}{1,3}")},
     .whole_words = true},
    {.names = {"minimax-m2"},
     .patterns = {CASED_RUNS(CONTRACTION "?", "\\p{N}{1,3}")},
     .nfc = true},
    {.names = {"tekken", "pixtral"},
     .patterns = {CASED_RUNS("", "\\p{N}")},
     .whole_words = true,
     .add_bos = true},
    {.names = {"tekken-num3"},
     .patterns = {CASED_RUNS("", DIGITS_FROM_RIGHT)},
     .equivalents = {CASED_RUNS("", "\\p{N}+"), "\\A\\p{N}{1,2}(?=(?:\\p{N}{3})*+\\z)|\\p{N}{3}"},
     .whole_words = true,
     .add_bos = true},
    {.names = {"kimi-k2"},
     .patterns = {KIMI("[\\p{Lu}\\p{Lt}\\p{Lm}\\p{Lo}\\p{M}&&[^\\p{Han}]]",
                       "[\\p{Ll}\\p{Lm}\\p{Lo}\\p{M}&&[^\\p{Han}]]")},
     .equivalents = {KIMI("[^\\p{Han}\\p{Ll}\\p{N}\\p{P}\\p{S}\\p{Z}\\p{C}]",
                          "[^\\p{Han}\\p{Lu}\\p{Lt}\\p{N}\\p{P}\\p{S}\\p{Z}\\p{C}]")},
     .whole_words = true},
    {.names = {"laguna"}, .patterns = {SPLIT_PATTERN_LINES, LETTER_RUNS("\\p{N}")}},
    {.names = {"deepseek-v3", "joyai-llm", "hunyuan-dense", "hy_v4"},
     .patterns =
         {"\\p{N}{1,3}", CHINESE_AND_KANA,
          "[!\"#$%&'()*+,\\-./:;<=>?@\\[\\\\\\]^_`{|}~][A-Za-z]+"
          "|[^\\r\\n\\p{L}\\p{P}\\p{S}]?[\\p{L}\\p{M}]+| ?[\\p{P}\\p{S}]+[\\r\\n]*" SPACES}},
    {.names = {"deepseek-coder"},
     .patterns = {"[\\r\\n]", "\\s?\\p{L}+", "\\s?\\p{P}+", DEEPSEEK_ASIAN, SPLIT_PATTERN_DIGIT}},
    {.names = {"deepseek-llm"},
     .patterns = {"[\\r\\n]", DEEPSEEK_LETTERS, DEEPSEEK_PUNCTUATION, "\\s+$", DEEPSEEK_ASIAN,
                  SPLIT_PATTERN_DIGIT},
     .equivalents = {[3] = "(?<!\\s)\\s++$"}},
    {.names = {"minicpm5"},
     .patterns = {"\\p{N}{1,3}", LETTER_RUNS("\\p{N}+")},
     .whole_words = true},
    {.names = {"seed-coder"},
     .patterns = {CONTRACTION "|" LEAD "\\p{L}+|\\p{N}{1}| ?[^\\s\\p{L}\\p{N}\\r\\n]+" SPACES}},
    {.names = {"ufakzeka"}, .patterns = {LEAD "\\p{L}+" OTHER_RUNS("\\p{N}", "[\\r\\n]*")}},
    {.names = {"viking"},
     .patterns = {" ?[^(\\s|.,!?\u2026\u3002\uFF0C\u3001\u0964\u06D4\u060C)]+",
                  SPLIT_PATTERN_DIGIT}},
    {.names = {"youtu"},
     .patterns = {"[\uAC00-\uD7A3\u3131-\u318E]+|[\uFF01\u2026\u201C\u201D\u2018\u2019\u2014\uFF1A"
                  "\uFF1B\uFF0C\u3001-\u303F\uFE30-\uFE4F]+|[\u3105-\u312F]+|" CHINESE_AND_KANA,
                  CASED_RUNS(CONTRACTION "?", "\\p{N}")},
     .whole_words = true},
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

/* Files have a line break as itself or as its escape; the table has the escape. */
static bool same_pattern(const char *own, const char *given) {
    for (; *given != '\0'; given++) {
        const char *spelled = *given == '\r' ? "\\r" : *given == '\n' ? "\\n" : given;
        const size_t len = spelled != given ? 2 : 1;
        if (strncmp(own, spelled, len) != 0) {
            return false;
        }
        own += len;
    }
    return *own == '\0';
}

static bool same_patterns(const split_rule *a, const split_rule *b) {
    for (size_t i = 0; i < SPLIT_MAX_PATTERNS; i++) {
        const char *left = a->patterns[i];
        const char *right = b->patterns[i];
        if (left != NULL && right != NULL ? !same_pattern(left, right) : left != right) {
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
        if (same_patterns(rule, wanted)) {
            if (exact) {
                return rule;
            }
            closest = closest != NULL ? closest : rule;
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
