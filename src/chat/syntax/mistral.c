/* mistral.c: [TOOL_CALLS]f[ARGS]{}, perhaps with [CALL_ID]... before [ARGS].
 * Some of the templates drop the text before the calls. */
#include "chat/parse/call.h"

#define OPEN "[TOOL_CALLS]"

static const reasoning_syntax REASONING = {
    .open = "[THINK]",
    .pad = "",
    .close = "[/THINK]",
    .gap = "",
    .answer = "",
    .signatures = {"[THINK]"},
    .is_in_content = true,
};

static bool in_id(chat_parser *p) {
    static const char *const ends[] = {"[ARGS]", NULL};
    const int found = call_read_name(p, ends, &p->call.id);
    if (found < 0) {
        return found == MATCH_NONE && call_reject(p);
    }
    input_match(p, ends);
    p->step = call_before_arguments;
    return true;
}

static bool in_name(chat_parser *p) {
    static const char *const ends[] = {"[ARGS]", "[CALL_ID]", NULL};
    const int found = call_read_name(p, ends, &p->call.name);
    if (found < 0) {
        return found == MATCH_NONE && call_reject(p);
    }
    p->step = input_match(p, ends) == 0 ? call_before_arguments : in_id;
    return true;
}

const chat_syntax SYNTAX_MISTRAL = {
    .name = "mistral",
    .signatures = {OPEN "zq_tool["},
    .reasoning = &REASONING,
    .parser = {.openers = {OPEN}, .body = in_name},
    .grammar = {.markers = {{"chat-open", OPEN},
                            {"chat-call-id", "[CALL_ID]"},
                            {"chat-args", "[ARGS]"}},
                .middle = "(chat-call-id chat-id)? chat-args",
                .first = "chat-open chat-tool",
                .more = "chat-open chat-tool",
                .triggers = {OPEN},
                .call_token = OPEN},
    .history = {.preamble = {.call = OPEN}},
};
