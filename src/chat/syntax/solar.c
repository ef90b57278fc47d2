/* solar.c: Solar Open's reply is a series of messages, each "<|begin|>assistant", a token for its
 * kind, and <|end|>. One of the kind <|tool_calls|> holds
 *
 *   <|tool_call:begin|>ID<|tool_call:name|>NAME<|tool_call:args|>{}<|tool_call:end|>...
 *
 * The template drops the text before it. */
#include "chat/parse/call.h"
#include "chat/parse/prose.h"

#define BEGIN "<|begin|>"
#define START BEGIN "assistant"
#define END "<|end|>"
#define THINK "<|think|>"
#define CONTENT "<|content|>"
#define OPEN "<|tool_calls|>"
#define CALL "<|tool_call:begin|>"
#define NAME "<|tool_call:name|>"
#define ARGUMENTS "<|tool_call:args|>"
#define CALL_END "<|tool_call:end|>"
#define CALL_RULE "chat-call [a-zA-Z0-9_-]{0,64} chat-call-name chat-tool chat-space chat-call-end?"

static const reasoning_syntax REASONING = {
    .open = THINK,
    .pad = "",
    .close = END,
    .gap = START,
    .answer = CONTENT,
    .is_message = true,
};

static bool in_name(chat_parser *p) {
    static const char *const ends[] = {ARGUMENTS, "{", NULL};
    const int found = call_read_name(p, ends, &p->call.name);
    if (found < 0) {
        return found == MATCH_NONE && call_reject(p);
    }
    input_take(p, found == 0 ? strlen(ARGUMENTS) : 0);
    p->step = call_before_arguments;
    return true;
}

/* The id may be empty. */
static bool in_id(chat_parser *p) {
    static const char *const ends[] = {NAME, NULL};
    const int found = call_read_name(p, ends, &p->call.id);
    if (found == MATCH_WAIT) {
        return false;
    }
    if (input_match(p, ends) < 0) {
        return call_reject(p);
    }
    p->step = in_name;
    return true;
}

static bool after_opener(chat_parser *p) {
    return call_after_block_opener(p, CALL, in_id);
}

static bool before_header(chat_parser *p) {
    enum { AT_START, AT_THINK };
    static const char *const markers[] = {START, THINK, CONTENT, NULL};
    const int found = input_match(p, markers);
    if (found == MATCH_WAIT || input_is_cut_off(p, markers)) {
        return false;
    }
    p->step = found == AT_START ? before_header : prose_text;
    return found != AT_THINK || prose_open_reasoning(p);
}

const chat_syntax SYNTAX_SOLAR = {
    .name = "solar",
    .signatures = {NAME "zq_tool" ARGUMENTS},
    .reasoning = &REASONING,
    .parser = {.openers = {OPEN},
               .bare_openers = {CALL},
               .body = after_opener,
               .call_ends = {CALL_END},
               .next_call = CALL,
               .header = before_header,
               .header_starts = {START}},
    .grammar = {.markers = {{"chat-start", BEGIN},
                            {"chat-content", CONTENT},
                            {"chat-open", OPEN},
                            {"chat-call", CALL},
                            {"chat-call-name", NAME},
                            {"chat-arguments", ARGUMENTS},
                            {"chat-call-end", CALL_END}},
                .middle = "chat-arguments chat-space",
                .first = "chat-header chat-open " CALL_RULE,
                .more = CALL_RULE,
                .answer_header = "chat-header chat-content ",
                .rules = "chat-header ::= (chat-start \"assistant\")?\n",
                .triggers = {OPEN},
                .call_token = OPEN},
    .history = {.preamble = {.call = START OPEN,
                             .before = START CONTENT,
                             .after = END,
                             .is_one_list = true}},
};
