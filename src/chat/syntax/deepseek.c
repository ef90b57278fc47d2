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

#define DEEPSEEK                                                                                   \
    .parser = {.openers = {OPEN},                                                                  \
               .bare_openers = {CALL},                                                             \
               .body = after_opener,                                                               \
               .closers = {CLOSE},                                                                 \
               .call_ends = {"```", CALL_END},                                                     \
               .next_call = CALL},                                                                 \
    .grammar = {.markers = {{"chat-open", OPEN},                                                   \
                            {"chat-close", CLOSE},                                                 \
                            {"chat-call", CALL},                                                   \
                            {"chat-separator", SEPARATOR},                                         \
                            {"chat-call-end", CALL_END}},                                          \
                .head = "(\"function\" chat-separator)?",                                          \
                .middle =                                                                          \
                    "((chat-separator | \"\\n\") (\"```json\\n\" | \"```\\n\")? chat-space)?",     \
                .first = "(chat-open chat-space)? " CALL_RULE,                                     \
                .more = "chat-space ((chat-close chat-space)? chat-open chat-space)? " CALL_RULE,  \
                .last = "chat-space (chat-close chat-space)?",                                     \
                .triggers = {OPEN CALL, OPEN "\n"},                                                \
                .call_token = OPEN}
#define EXAMPLE(call) OPEN CALL call CALL_END CLOSE
#define FENCED_EXAMPLE EXAMPLE("function" SEPARATOR "NAME\n```json\n{\"KEY\": \"VALUE\"}\n```")

const chat_syntax SYNTAX_DEEPSEEK = {
    .name = "deepseek",
    .signatures = {OPEN CALL "zq_tool" SEPARATOR},
    DEEPSEEK,
    .history = {.example = EXAMPLE("NAME" SEPARATOR "{\"KEY\": \"VALUE\"}")},
};

const chat_syntax SYNTAX_DEEPSEEK_FENCED = {
    .name = "deepseek_fenced",
    .signatures = {OPEN CALL "function" SEPARATOR "zq_tool"},
    DEEPSEEK,
    .history = {.example = FENCED_EXAMPLE},
};

static void write_fenced_calls(strbuf *out, const chat_message *message) {
    for (size_t i = 0; i < message->n_tool_calls; i++) {
        strbuf_add(out, i == 0 ? STR(OPEN) : STR("\n"));
        strbuf_add(out, STR(CALL "function" SEPARATOR));
        strbuf_add(out, message->tool_calls[i].name);
        strbuf_add(out, STR("\n```json\n"));
        strbuf_add(out, message->tool_calls[i].arguments);
        strbuf_add(out, STR("\n```" CALL_END));
    }
    strbuf_add(out, STR(CLOSE));
}

/* The first templates of R1 and its distills open only a conversation's first block of calls and of
 * results, and begin no reply after a result. So neither goes through them. */
const chat_syntax SYNTAX_DEEPSEEK_FIRST = {
    .name = "deepseek_first",
    .source_signature = OPEN,
    DEEPSEEK,
    .history = {.example = FENCED_EXAMPLE,
                .write_calls = write_fenced_calls,
                .needs_results_in_text = true},
};
