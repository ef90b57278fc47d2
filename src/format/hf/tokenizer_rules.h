/* tokenizer_rules.h: the published ways to cut text into words before byte-level BPE.
 *
 * A GGUF file gives only a name, and tokenizer.json only the structure, so one table serves the
 * tokenizer, which goes from the name, and the importer, which goes to it. */
#pragma once
#include "base/value.h"

enum { SPLIT_MAX_PATTERNS = 6, SPLIT_MAX_NAMES = 10 };

typedef struct {
    const char *names[SPLIT_MAX_NAMES]; /* values of tokenizer.ggml.pre; files get the first */
    /* As published. Each cuts the words of the one before, keeping matches and gaps alike. */
    const char *patterns[SPLIT_MAX_PATTERNS];
    /* Each runs in place of the pattern at its index, where PCRE2 lacks that one's notation or
     * would take more than linear time. Together they give the same words. */
    const char *equivalents[SPLIT_MAX_PATTERNS];
    bool nfc;
    bool whole_words; /* a word that is in the vocabulary skips merging */
    bool add_bos;     /* unless the file says otherwise */
} split_rule;

/* What tokenizer.json's Digits and ByteLevel steps do. */
#define SPLIT_PATTERN_DIGIT "\\p{N}"
#define SPLIT_PATTERN_GPT2                                                                         \
    "'s|'t|'re|'ve|'m|'ll|'d| ?\\p{L}+| ?\\p{N}+| ?[^\\s\\p{L}\\p{N}]+|\\s+(?!\\S)|\\s+"
/* What a Split does that joins each of these runs of line breaks to the text after it. */
#define SPLIT_LINE_BREAKS "(?:\\r?\\n)+(?!\\r?\\n)"
#define SPLIT_PATTERN_LINES "(?s).+?(?=(?<!\\n)\\r\\n|(?<![\\r\\n])\\n|\\z)"

/* Whether tokenizer.ggml.pre is missing or "default", which converters write when they do not know.
 */
bool split_rule_is_unnamed(value metadata);
const split_rule *split_rule_named(str name); /* or NULL */
/* The rule with the patterns of `wanted` that is closest in `nfc` and `whole_words`, or NULL. */
const split_rule *split_rule_like(const split_rule *wanted);

/* Keys for what tokenizer.json can say and GGUF's own keys cannot. Other programs ignore them. */
#define KEY_NFC "tokenizer.lockstep.nfc"
#define KEY_WHOLE_WORDS "tokenizer.lockstep.whole_words"
#define KEY_PREPEND_SCHEME "tokenizer.lockstep.prepend_scheme" /* "first" or "always" */
#define KEY_END_IDS "tokenizer.lockstep.end_token_ids"
/* Added tokens that take in the white space before them, and after them. */
#define KEY_LSTRIP_IDS "tokenizer.lockstep.lstrip_token_ids"
#define KEY_RSTRIP_IDS "tokenizer.lockstep.rstrip_token_ids"

/* llama.cpp's key for the tokens that no reply may hold. */
#define KEY_SUPPRESSED_IDS "tokenizer.ggml.suppress_tokens"

/* Ollama's key for all the tokens that end a reply. */
#define KEY_OLLAMA_END_IDS "tokenizer.ggml.eos_token_ids"

/* The values of tokenizer.ggml.token_type. */
typedef enum {
    TOKEN_NORMAL = 1,
    TOKEN_UNKNOWN,
    TOKEN_CONTROL,
    TOKEN_USER_DEFINED,
    TOKEN_UNUSED,
    TOKEN_BYTE,
} token_type;

/* A marker of gpt-oss or Gemma 4 without which a reply cannot be taken apart. It is a user-defined
 * token, even where its file calls it special. */
bool token_stays_visible(str spelling);

/* SentencePiece's stand-in for a space, U+2581. */
#define SPACE_MARK "\xE2\x96\x81"
