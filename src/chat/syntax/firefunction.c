/* firefunction.c: functools[{"name": "f", "arguments": {}}, ...] */
#include "chat/parse/json_call.h"

#define OPEN "functools["
#define CALL "chat-space chat-tool chat-space \"}\""

static bool in_list(chat_parser *p) {
    p->call.is_in_list = true;
    return json_call_body(p);
}

const chat_syntax SYNTAX_FIREFUNCTION = {
    .name = "firefunction",
    .signatures = {OPEN "{\"name\":\"zq_tool\""},
    .parser = {.openers = {" " OPEN, OPEN}, .body = in_list},
    .grammar = {.json_key = "arguments",
                .first = "\" \"? \"" OPEN "\" " CALL,
                .more = "chat-space \",\" " CALL,
                .last = "chat-space (\"]\" chat-space)?",
                .triggers = {OPEN "{", OPEN "\n"}},
};
