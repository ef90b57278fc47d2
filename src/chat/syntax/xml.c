/* xml.c: <tool_call><function=NAME><parameter=KEY>VALUE</parameter>...</function></tool_call>
 * Qwen3-Coder sometimes leaves out the first tag. */
#include "chat/parse/tag_call.h"
#include "chat/syntax/hermes.h"
#include "chat/syntax/tag_grammar.h"

static const tag_syntax TAGS = {
    TAG_SPELLINGS(HERMES_OPEN, "<function=", "<parameter=", "</parameter>", "</function>",
                  HERMES_CLOSE),
    .key_end = ">",
    .has_lines = true,
    .takes_json = true,
};

const chat_syntax SYNTAX_XML = {
    .name = "xml",
    .signatures = {HERMES_OPEN "<function=zq_tool><parameter=zq_key>"},
    .tags = &TAGS,
    .parser = {.openers = {HERMES_OPEN},
               .bare_openers = {"<function="},
               .body = tag_call_body,
               .closers = {HERMES_CLOSE}},
    .grammar = {TAG_GRAMMAR, TAG_NAMED,
                .markers = {{"chat-open", HERMES_OPEN}, {"chat-close", HERMES_CLOSE}},
                .first = "(chat-open chat-space)? chat-tool",
                .more = "tag-finish chat-space chat-open chat-space chat-tool",
                .json_call = "chat-open chat-space chat-json " HERMES_END " chat-space",
                .triggers = {HERMES_OPEN "\n", HERMES_OPEN "<f"}, .names_trigger = true,
                .before = "<function=", .after = ">\n<", .call_token = HERMES_OPEN},
};
