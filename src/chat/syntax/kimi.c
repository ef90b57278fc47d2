/* kimi.c: <|tool_calls_section_begin|><|tool_call_begin|>functions.NAME:0
 * <|tool_call_argument_begin|>{}<|tool_call_end|>...<|tool_calls_section_end|>
 *
 * Some of the templates write a call's id in place of its name. So the client gets ids of ours,
 * which cannot repeat, and the history gets the model's. */
#include "chat/parse/call.h"

#define OPEN "<|tool_calls_section_begin|>"
#define CLOSE "<|tool_calls_section_end|>"
#define CALL "<|tool_call_begin|>"
#define ARGUMENTS "<|tool_call_argument_begin|>"
#define CALL_END "<|tool_call_end|>"
#define PREFIX "functions."
#define CALL_RULE "chat-call chat-space chat-tool (chat-space chat-call-end)?"

static str name_in(str id) {
    id = str_trim(id);
    str_strip_prefix(&id, PREFIX);
    size_t end = id.len;
    while (end > 0 && id.ptr[end - 1] >= '0' && id.ptr[end - 1] <= '9') {
        end--;
    }
    return end > 1 && end < id.len && id.ptr[end - 1] == ':' ? str_slice(id, 0, end - 1) : id;
}

static bool in_id(chat_parser *p) {
    static const char *const ends[] = {ARGUMENTS, "{", NULL};
    const int found = call_read_name(p, ends, &p->call.key);
    if (found < 0) {
        return found == MATCH_NONE && call_reject(p);
    }
    input_take(p, found == 0 ? strlen(ARGUMENTS) : 0);
    strbuf_add(&p->call.name, name_in(strbuf_str(&p->call.key)));
    p->step = call_before_arguments;
    return p->call.name.len > 0 || call_reject(p);
}

static bool after_opener(chat_parser *p) {
    return call_after_block_opener(p, CALL, in_id);
}

const chat_syntax SYNTAX_KIMI = {
    .name = "kimi",
    .signatures = {CALL PREFIX "zq_tool:", CALL "zqid00001" ARGUMENTS},
    .parser = {.openers = {OPEN},
               .bare_openers = {CALL},
               .body = after_opener,
               .closers = {CLOSE},
               .call_ends = {CALL_END},
               .next_call = CALL},
    .grammar = {.markers = {{"chat-open", OPEN},
                            {"chat-close", CLOSE},
                            {"chat-call", CALL},
                            {"chat-arguments", ARGUMENTS},
                            {"chat-call-end", CALL_END}},
                .head = "\"" PREFIX "\"?",
                .middle = "(\":\" [0-9]{1,9})? \" \"? (chat-arguments chat-space)?",
                .first = "(chat-open chat-space)? " CALL_RULE,
                .more = "chat-space ((chat-close chat-space)? chat-open chat-space)? " CALL_RULE,
                .last = "chat-space (chat-close chat-space)?",
                .triggers = {OPEN CALL, OPEN "\n", CALL PREFIX},
                .call_token = OPEN},
    .history = {.id_prefix = PREFIX},
};
