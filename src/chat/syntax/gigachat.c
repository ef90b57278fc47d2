/* gigachat.c: one call, {"name": "f", "arguments": {}}. GigaChat 3 begins a message of the role
 * "function call" for it, and 3.1 has a token. */
#include "chat/parse/json_call.h"

#define MESSAGE_END "<|message_sep|>\n\n"
#define ROLE_END "<|role_sep|>\n"
#define ROLE "function call"
#define OPEN "<|function_call|>"
#define CALL " chat-space chat-tool (chat-space \"}\")?"
#define LAST "chat-space chat-end?"

const chat_syntax SYNTAX_GIGACHAT_ROLE = {
    .name = "gigachat_role",
    .signatures = {"functioncall<|role_sep|>{\"name\":\"zq_tool\""},
    .parser = {.openers = {MESSAGE_END ROLE ROLE_END},
               .body = json_call_body,
               .closers = {MESSAGE_END}},
    .grammar = {.markers = {{"chat-end", MESSAGE_END}, {"chat-role-end", ROLE_END}},
                .json_key = "arguments",
                .first = "chat-end \"" ROLE "\" chat-role-end" CALL,
                .last = LAST,
                .triggers = {MESSAGE_END ROLE ROLE_END},
                .call_token = MESSAGE_END},
};

const chat_syntax SYNTAX_GIGACHAT = {
    .name = "gigachat",
    .signatures = {OPEN "{\"name\":\"zq_tool\""},
    .parser = {.openers = {OPEN}, .body = json_call_body, .reply_ends = {MESSAGE_END}},
    .grammar = {.markers = {{"chat-open", OPEN}, {"chat-end", MESSAGE_END}},
                .json_key = "arguments",
                .first = "chat-open" CALL,
                .last = LAST,
                .triggers = {OPEN},
                .call_token = OPEN},
};
