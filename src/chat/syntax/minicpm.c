/* minicpm.c: <function name="NAME"><param name="KEY">VALUE</param>...</function>, where a value may
 * stand in a CDATA section. The template writes no block around the calls, but its model knows one.
 */
#include "chat/parse/input.h"
#include "chat/parse/tag_call.h"
#include "chat/syntax/hermes.h"
#include "chat/syntax/tag_grammar.h"

#define FUNCTION "<function name="

static const tag_syntax TAGS = {
    TAG_SPELLINGS(HERMES_OPEN, FUNCTION, "<param name=", "</param>", "</function>", HERMES_CLOSE),
    .key_end = ">",
    .cdata_end = "]]>" INPUT_ANY_SPACE "</param>",
    .has_quotes = true,
    .is_list = true,
};

const chat_syntax SYNTAX_MINICPM = {
    .name = "minicpm",
    .signatures = {"<functionname=\"zq_tool\"><paramname=\"zq_key\">"},
    .tags = &TAGS,
    .parser = {.openers = {HERMES_OPEN},
               .bare_openers = {FUNCTION},
               .body = tag_call_body,
               .closers = {HERMES_CLOSE},
               .next_call = FUNCTION},
    .grammar = {TAG_GRAMMAR, TAG_NAMED,
                .markers = {{"chat-function", "<function"},
                            {"chat-function-end", "</function>"},
                            {"chat-param", "<param"},
                            {"chat-param-end", "</param>"}},
                .first = "(tag-block chat-space)? chat-tool", .more = TAG_MORE_IN_LIST,
                .names_trigger = true, .before = FUNCTION "\"", .after = "\"><",
                .call_token = "<function"},
};
