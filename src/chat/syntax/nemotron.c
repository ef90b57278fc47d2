/* nemotron.c: <TOOLCALL>[{"name": "f", "arguments": {}}, ...]</TOOLCALL>, of Nemotron Nano 2.
 * Nemotron 3 writes as in xml.c. */
#include "chat/parse/json_call.h"

#define OPEN "<TOOLCALL>"
#define CLOSE "</TOOLCALL>"
#define CALL "chat-space chat-tool chat-space \"}\""
#define LIST "chat-open chat-space \"[\""
#define LIST_END "\"]\" chat-space (chat-close chat-space)?"

const chat_syntax SYNTAX_NEMOTRON = {
    .name = "nemotron",
    .signatures = {OPEN "[{\"name\":\"zq_tool\""},
    .parser = {.openers = {OPEN}, .body = json_call_body, .closers = {CLOSE}},
    .grammar = {.markers = {{"chat-open", OPEN}, {"chat-close", CLOSE}},
                .json_key = "arguments",
                .first = LIST " " CALL,
                .more = "chat-space (\",\" | " LIST_END " " LIST ") " CALL,
                .last = "chat-space (" LIST_END " | chat-close chat-space)?",
                .triggers = {OPEN "[", OPEN " [", OPEN "\n["},
                .bars_calls = true},
};
