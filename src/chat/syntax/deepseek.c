/* deepseek.c: <｜tool▁calls▁begin｜><｜tool▁call▁begin｜>NAME<｜tool▁sep｜>{}<｜tool▁call▁end｜>...
 * <｜tool▁calls▁end｜>, as V3.1 writes it. V3 and R1 write "function", the separator and the name,
 * and then the arguments in a Markdown fence. Most of the templates do not show the tools. */
#include "chat/parse/call.h"

#define OPEN "<｜tool▁calls▁begin｜>"
#define CLOSE "<｜tool▁calls▁end｜>"
#define CALL "<｜tool▁call▁begin｜>"
#define SEPARATOR "<｜tool▁sep｜>"
#define CALL_END "<｜tool▁call▁end｜>"
#define CALL_RULE "chat-call chat-space chat-tool (chat-space \"```\")? (chat-space chat-call-end)?"

static bool before_arguments(chat_parser *p) {
    static const char *const fences[] = {"```json", "```\n", NULL};
    if (!input_skip(p, INPUT_SPACE) || input_match(p, fences) == MATCH_WAIT) {
        return false;
    }
    p->step = call_before_arguments;
    return true;
}

static bool in_name(chat_parser *p);

/* "function" is the call's type, unless it is a tool's name. */
static bool after_type(chat_parser *p) {
    if (!input_skip(p, INPUT_SPACE)) {
        return false;
    }
    const bool is_type = p->input.ptr[0] != '{';
    strbuf_truncate(&p->call.name, is_type ? 0 : p->call.name.len);
    p->step = is_type ? in_name : call_before_arguments;
    return true;
}

static bool in_name(chat_parser *p) {
    static const char *const ends[] = {SEPARATOR, "{", NULL};
    const int found = call_read_line_name(p, ends, &p->call.name);
    if (found < 0) {
        return found == MATCH_NONE && call_reject(p);
    }
    input_take(p, found == 0 ? strlen(SEPARATOR) : 0);
    p->step =
        found == 0 && str_is(strbuf_str(&p->call.name), "function") ? after_type : before_arguments;
    return true;
}

static bool after_opener(chat_parser *p) {
    return call_after_block_opener(p, CALL, in_name);
}

#define DEEPSEEK(syntax_name, signature, call)                                                     \
    {                                                                                              \
        .name = (syntax_name), .signatures = {OPEN CALL signature},                                \
        .parser = {.openers = {OPEN},                                                              \
                   .bare_openers = {CALL},                                                         \
                   .body = after_opener,                                                           \
                   .closers = {CLOSE},                                                             \
                   .call_ends = {"```", CALL_END},                                                 \
                   .next_call = CALL},                                                             \
        .grammar = {.markers = {{"chat-open", OPEN},                                               \
                                {"chat-close", CLOSE},                                             \
                                {"chat-call", CALL},                                               \
                                {"chat-separator", SEPARATOR},                                     \
                                {"chat-call-end", CALL_END}},                                      \
                    .head = "(\"function\" chat-separator)?",                                      \
                    .middle =                                                                      \
                        "((chat-separator | \"\\n\") (\"```json\\n\" | \"```\\n\")? chat-space)?", \
                    .first = "(chat-open chat-space)? " CALL_RULE,                                 \
                    .more =                                                                        \
                        "chat-space ((chat-close chat-space)? chat-open chat-space)? " CALL_RULE,  \
                    .last = "chat-space (chat-close chat-space)?",                                 \
                    .triggers = {OPEN CALL, OPEN "\n"},                                            \
                    .call_token = OPEN},                                                           \
        .history = {.example = OPEN CALL call CALL_END CLOSE},                                     \
    }

const chat_syntax SYNTAX_DEEPSEEK =
    DEEPSEEK("deepseek", "zq_tool" SEPARATOR, "NAME" SEPARATOR "{\"KEY\": \"VALUE\"}");
const chat_syntax SYNTAX_DEEPSEEK_FENCED =
    DEEPSEEK("deepseek_fenced", "function" SEPARATOR "zq_tool",
             "function" SEPARATOR "NAME\n```json\n{\"KEY\": \"VALUE\"}\n```");
