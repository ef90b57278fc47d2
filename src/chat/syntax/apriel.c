/* apriel.c: <tool_calls>[{"name": "f", "arguments": {}}, ...]</tool_calls>, after reasoning that is
 * marked in plain words. The template's ends of a reply are no tokens in all of these models. */
#include "chat/parse/json_call.h"

#define OPEN "<tool_calls>"
#define CLOSE "</tool_calls>"
#define ANSWER_END "[END FINAL RESPONSE]"
#define END "<|end|>"
#define CALL                                                                                       \
    "chat-space chat-tool (chat-comma \"\\\"id\\\"\" chat-colon \"\\\"\" [^\"\\n]{1,64} "          \
    "\"\\\"\")? "                                                                                  \
    "chat-space \"}\""

static const reasoning_syntax REASONING = {
    .open = "Here are my reasoning steps:",
    .pad = "\n",
    .close = "[BEGIN FINAL RESPONSE]",
    .gap = "\n",
    .answer = "",
};

const chat_syntax SYNTAX_APRIEL = {
    .name = "apriel",
    .signatures = {OPEN "[{\"name\":\"zq_tool\""},
    .reasoning = &REASONING,
    .parser = {.openers = {OPEN},
               .body = json_call_body,
               .closers = {CLOSE},
               .reply_ends = {ANSWER_END, END}},
    .grammar = {.markers = {{"chat-open", OPEN},
                            {"chat-close", CLOSE},
                            {"chat-answer-end", ANSWER_END},
                            {"chat-end", END}},
                .json_key = "arguments",
                .first = "\"\\n\"? chat-open chat-space \"[\" " CALL,
                .more = "chat-space \",\" " CALL,
                .last = "chat-space (\"]\" chat-space)? (chat-close chat-space)? "
                        "(chat-answer-end chat-space)? (chat-end chat-space)?",
                .triggers = {OPEN "[", OPEN " [", OPEN "\n["},
                .call_token = OPEN},
};
