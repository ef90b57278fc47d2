/* tags.h: the syntaxes whose arguments are raw values between tags. They differ in little more than
 * their spellings, and share a parser (parse/tag_call.h) and a grammar (syntax/tag_grammar.h).
 *
 *   BLOCK  FUNCTION name >  KEY key > value VALUE_END ...  FUNCTION_END  BLOCK_END */
#pragma once
#include <stdbool.h>
#include <stddef.h>

enum { TAG_KEY, TAG_FUNCTION, TAG_BLOCK, TAG_VALUE_END, TAG_FUNCTION_END, TAG_BLOCK_END, N_TAGS };

#define TAG_ABSENT "\xFD" /* never part of UTF-8 */

/* How DSML says after a key whether the value is a string. */
#define TAG_IS_STRING " string=\"true\""
#define TAG_IS_JSON " string=\"false\""

typedef struct {
    /* Each tag, and then each after a newline. A tag begins with '<', and has no other. */
    const char *spellings[2 * N_TAGS + 1];
    const char *next_block; /* its tag and its first function's, as a marker of parse/input.h */
    const char *key_end;
    const char *value_start; /* or NULL: a tag of its own after the key */
    const char *message_end; /* or NULL: it comes between two calls that are messages */
    const char *cdata_end;   /* or NULL: a string may be a CDATA section, which this marker ends */
    bool has_lines;          /* a value stands between two newlines, which are no part of it */
    bool has_quotes;         /* around names and keys */
    bool marks_strings;      /* with TAG_IS_STRING or TAG_IS_JSON */
    bool is_list;            /* one function may follow another at once */
    bool takes_json;         /* a call may also be Hermes' JSON */
} tag_syntax;

#define TAG_SPELLINGS(block, function, key, value_end, function_end, block_end)                    \
    .spellings = {key,                                                                             \
                  function,                                                                        \
                  block,                                                                           \
                  value_end,                                                                       \
                  function_end,                                                                    \
                  block_end,                                                                       \
                  ("\n" key),                                                                      \
                  ("\n" function),                                                                 \
                  ("\n" block),                                                                    \
                  ("\n" value_end),                                                                \
                  ("\n" function_end),                                                             \
                  ("\n" block_end)},                                                               \
    .next_block = block "\t" function

static inline bool tags_have_blocks(const tag_syntax *tags) {
    return tags->spellings[TAG_BLOCK][0] != TAG_ABSENT[0];
}
