/* generic.c: for a template with no syntax that we know. The prompt describes the tools and asks
 * for Hermes' calls. A model that was not trained on them may also put its call in a list. */
#include "chat/generic_tools.h"
#include "chat/parse/json_call.h"
#include "chat/syntax/hermes.h"

#define LIST "\"[\" chat-space chat-tool chat-space \"}\" chat-space \"]\""
#define CALL "chat-open chat-space (" HERMES_OBJECT " | " LIST ") " HERMES_END

const chat_syntax SYNTAX_GENERIC = {
    .name = "generic",
    .parser = {.openers = {HERMES_OPEN}, .body = json_call_body, .closers = {HERMES_CLOSE}},
    .grammar = {.markers = {{"chat-open", HERMES_OPEN}, {"chat-close", HERMES_CLOSE}},
                .json_key = "arguments",
                .first = CALL,
                .more = "chat-space " CALL,
                .last = "chat-space",
                .triggers = {HERMES_TRIGGERS, HERMES_OPEN "["},
                .bars_calls = true},
    .history = {.example = HERMES_EXAMPLE,
                .write_calls = generic_write_calls,
                .needs_results_in_text = true},
};
