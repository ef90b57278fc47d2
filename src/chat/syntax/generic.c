/* generic.c: for a template with no syntax that we know. The prompt describes the tools and asks
 * for Hermes' calls. A model that was not trained on them may also put its call in a list. */
#include "chat/parse/json_call.h"
#include "chat/syntax/hermes.h"

const chat_syntax SYNTAX_GENERIC = {
    .name = "generic",
    .parser = {.openers = {HERMES_OPEN}, .body = json_call_body, .closers = {HERMES_CLOSE}},
    .grammar = {.markers = {{"chat-open", HERMES_OPEN}, {"chat-close", HERMES_CLOSE}},
                .json_key = "arguments",
                .first = "(" HERMES_CALL " | chat-open \"[\" chat-tool \"}]\" chat-close)",
                .more = "\"\\n\" " HERMES_CALL,
                .last = "chat-gap",
                .triggers = {HERMES_TRIGGERS, HERMES_OPEN "["},
                .bars_calls = true},
    .history = {.needs_tools_in_text = true},
};
