/* minimax.c: <minimax:tool_call><invoke name="NAME"><parameter name="KEY">VALUE</parameter>...
 * </invoke>...</minimax:tool_call> */
#include "chat/parse/tag_call.h"
#include "chat/syntax/tag_grammar.h"

#define OPEN "<minimax:tool_call>"
#define CLOSE "</minimax:tool_call>"
#define INVOKE "<invoke name="

static const tag_syntax TAGS = {
    TAG_SPELLINGS(OPEN, INVOKE, "<parameter name=", "</parameter>", "</invoke>", CLOSE),
    .key_end = ">",
    .has_quotes = true,
    .is_list = true,
};

const chat_syntax SYNTAX_MINIMAX = {
    .name = "minimax",
    .signatures = {OPEN "<invokename=\"zq_tool\"><parametername=\"zq_key\">"},
    .tags = &TAGS,
    .parser = {.openers = {OPEN},
               .bare_openers = {INVOKE},
               .body = tag_call_body,
               .closers = {CLOSE},
               .next_call = INVOKE},
    .grammar = {TAG_GRAMMAR, TAG_NAMED, .markers = {{"chat-open", OPEN}, {"chat-close", CLOSE}},
                .first = "(tag-block chat-space)? chat-tool", .more = TAG_MORE_IN_LIST,
                .triggers = {OPEN "\n", OPEN "<i"}, .names_trigger = true, .before = INVOKE "\"",
                .after = "\">\n<", .call_token = OPEN},
};
