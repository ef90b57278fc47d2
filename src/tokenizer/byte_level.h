/* byte_level.h: cuts text into words for byte-level BPE, with the patterns of a split rule.
 * Once created, any number of threads may use it. */
#pragma once
#include "tokenizer/merger.h"

typedef struct byte_level byte_level;

MUST_USE error_code byte_level_create(const split_rule *rule, byte_level **out, error_info *err);
void byte_level_destroy(byte_level *splitter);

/* Gives each word to `m`. A run of ill-formed UTF-8 is a word of its own. `scratch` is reused. */
MUST_USE error_code byte_level_encode(const byte_level *splitter, str text, strbuf *scratch,
                                      merger *m, error_info *err);
