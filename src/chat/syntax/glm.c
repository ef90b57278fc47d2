/* glm.c: <tool_call>NAME<arg_key>KEY</arg_key><arg_value>VALUE</arg_value>...</tool_call>
 * Some of the templates have newlines between the tags. */
#include "chat/parse/tag_call.h"
#include "chat/syntax/hermes.h"
#include "chat/syntax/tag_grammar.h"

#define KEY "<arg_key>"
#define KEY_END "</arg_key>"
#define VALUE "<arg_value>"
#define VALUE_END "</arg_value>"

static const tag_syntax TAGS = {
    TAG_SPELLINGS(TAG_ABSENT, HERMES_OPEN, KEY, VALUE_END, HERMES_CLOSE, TAG_ABSENT),
    .key_end = KEY_END,
    .value_start = VALUE,
    .is_list = true,
    .takes_json = true,
};

const chat_syntax SYNTAX_GLM = {
    .name = "glm",
    .signatures = {HERMES_OPEN "zq_tool" KEY "zq_key" KEY_END VALUE "zq_first"},
    .tags = &TAGS,
    .parser = {.openers = {HERMES_OPEN}, .body = tag_call_body, .closers = {HERMES_CLOSE}},
    .grammar = {TAG_GRAMMAR,
                .markers = {{"chat-open", HERMES_OPEN},
                            {"chat-close", HERMES_CLOSE},
                            {"chat-arg-key", KEY},
                            {"chat-arg-key-end", KEY_END},
                            {"chat-arg-value", VALUE},
                            {"chat-arg-value-end", VALUE_END}},
                .head = "chat-open \"\\n\"?", .middle = "(\"\\n\" chat-space)?",
                .first = "chat-tool", .more = "(tag-finish chat-space | tag-end) chat-tool",
                .json_call = "chat-open \"\\n\"? chat-json " HERMES_END " chat-space",
                .mention = "chat-open [ `<'\",.:;)] .*", .triggers = {HERMES_OPEN},
                .call_token = HERMES_OPEN},
};
