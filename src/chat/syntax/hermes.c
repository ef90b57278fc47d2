/* hermes.c: <tool_call>{"name": "f", "arguments": {}}</tool_call>
 * SmolLM3 writes the same, but its template renders no calls. */
#include "chat/syntax/hermes.h"

#include "chat/generic_tools.h"
#include "chat/parse/json_call.h"

#define CALL "chat-open chat-space " HERMES_OBJECT " " HERMES_END
#define HERMES                                                                                     \
    .parser = {.openers = {HERMES_OPEN}, .body = json_call_body, .closers = {HERMES_CLOSE}},       \
    .grammar = {.markers = {{"chat-open", HERMES_OPEN}, {"chat-close", HERMES_CLOSE}},             \
                .json_key = "arguments",                                                           \
                .first = CALL,                                                                     \
                .more = "chat-space " CALL,                                                        \
                .last = "chat-space",                                                              \
                .triggers = {HERMES_TRIGGERS},                                                     \
                .call_token = HERMES_OPEN}

const chat_syntax SYNTAX_HERMES = {
    .name = "hermes",
    .signatures = {HERMES_OPEN "{\"name\":\"zq_tool\",\"arguments\":"},
    HERMES,
};

const chat_syntax SYNTAX_SMOLLM = {
    .name = "smollm",
    .source_signature = "Reasoning Mode: ",
    HERMES,
    .history = {.example = HERMES_EXAMPLE, .write_calls = generic_write_calls},
};
