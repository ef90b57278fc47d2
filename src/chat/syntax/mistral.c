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
    static const char *const ends[] = {"[ARGS]", "[CALL_ID]", "{", NULL};
    const int found = call_read_name(p, ends, &p->call.name);
    if (found < 0) {
        return found == MATCH_NONE && call_reject(p);
    }
    input_take(p, found < 2 ? strlen(ends[found]) : 0);
    p->step = found == 1 ? in_id : call_before_arguments;
    return true;
}

static bool before_name(chat_parser *p) {
    const bool has_more = input_skip(p, INPUT_SPACE);
    p->step = has_more ? in_name : before_name;
    return has_more;
}

const chat_syntax SYNTAX_MISTRAL = {
    .name = "mistral",
    .signatures = {OPEN "zq_tool["},
    .reasoning = &REASONING,
    .parser = {.openers = {OPEN}, .body = before_name},
    .grammar = {.markers = {{"chat-open", OPEN},
                            {"chat-call-id", "[CALL_ID]"},
                            {"chat-args", "[ARGS]"}},
                .head = "chat-space",
                .middle = "((chat-call-id chat-id)? chat-args chat-space)?",
                .first = "chat-open chat-tool",
                .more = "chat-space chat-open chat-tool",
                .last = "chat-space",
                .triggers = {OPEN},
                .call_token = OPEN},
    .history = {.preamble = {.call = OPEN}},
};
