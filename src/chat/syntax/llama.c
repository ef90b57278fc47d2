/* llama.c: {"name": "f", "parameters": {}}, perhaps after <|python_tag|>.
 * The template drops the text before a call. */
#include "chat/parse/input.h"
#include "chat/parse/json_call.h"

#define BRACE "{" INPUT_ANY_SPACE

const chat_syntax SYNTAX_LLAMA = {
    .name = "llama",
    .signatures = {"{\"name\":\"zq_tool\",\"parameters\":{\"zq_key\":\"zq_first\""},
    .parser = {.openers = {"<|python_tag|>"},
               .bare_openers = {BRACE "\"name\"",
                                BRACE "\"type\"" INPUT_ANY_SPACE ":" INPUT_ANY_SPACE "\"function\"",
                                BRACE "\"parameters\"", BRACE "\"arguments\""},
               .body = json_call_body,
               .separators = ";",
               .is_plain_json = true},
    .grammar = {.markers = {{"chat-open", "<|python_tag|>"}},
                .json_key = "parameters",
                .first = "(chat-open chat-space)? chat-tool (chat-space \"}\")?",
                .last = "\";\"? chat-space",
                .names_trigger = true},
    .history = {.preamble = {.call = "{\"name\": \""}, .needs_user_for_tools = true},
};
