/* mistral_list.c: [TOOL_CALLS][{"name": "f", "arguments": {}, "id": "..."}]
 * Some of the templates drop the text before the calls. */
#include "chat/parse/json_call.h"

#define OPEN "[TOOL_CALLS]"
#define CALL                                                                                       \
    "chat-space chat-tool (chat-comma \"\\\"id\\\"\" chat-colon \"\\\"\" chat-id \"\\\"\")? "      \
    "chat-space \"}\""

const chat_syntax SYNTAX_MISTRAL_LIST = {
    .name = "mistral_list",
    .signatures = {OPEN "[{\"name\":\"zq_tool\""},
    .parser = {.openers = {OPEN}, .body = json_call_body},
    .grammar = {.markers = {{"chat-open", OPEN}},
                .json_key = "arguments",
                .first = "chat-open chat-space \"[\" " CALL,
                .more = "chat-space (\",\" | \"]\" chat-space chat-open chat-space \"[\") " CALL,
                .last = "chat-space (\"]\" chat-space)?",
                .triggers = {OPEN "[", OPEN " [", OPEN "\n["},
                .call_token = OPEN},
    .history = {.preamble = {.call = OPEN, .is_one_list = true}},
};
