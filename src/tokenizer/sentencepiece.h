/* sentencepiece.h: prepares text for a SentencePiece vocabulary, which has no split patterns. */
#pragma once
#include "tokenizer/merger.h"

/* Which stretches of text, between special tokens, get a space in front. */
typedef enum {
    PREFIX_NEVER,
    PREFIX_EVERY,            /* SentencePiece itself */
    PREFIX_EVERY_IF_MISSING, /* Metaspace's "always" */
    PREFIX_FIRST_IF_MISSING, /* Metaspace's "first" */
} space_prefix;

typedef struct {
    space_prefix prefix;
    bool cuts_lines; /* a run of line breaks is a word, and is first looked up whole */
    uint8_t adjacent[256][256 / 8]; /* bit [a][b]: some token has the byte b right after a */
} sentencepiece;

void sentencepiece_init(sentencepiece *spm, const vocab *v, value metadata);
/* `text` is not empty; `is_first` says that no special token precedes it. `scratch` is reused. */
MUST_USE error_code sentencepiece_encode(const sentencepiece *spm, str text, bool is_first,
                                         strbuf *scratch, merger *m, error_info *err);
