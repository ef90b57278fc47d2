/* harmony.c: gpt-oss's reply is a series of messages, each with a header:
 *
 *   <|start|>assistant to=functions.NAME<|channel|>CHANNEL <|constrain|>json<|message|>
 *
 * The recipient may also follow the channel. The template turns the text before a call into
 * reasoning, or refuses it. */
#include "chat/parse/call.h"
#include "chat/parse/output.h"
#include "chat/parse/prose.h"

#define START "<|start|>assistant"

static const reasoning_syntax REASONING = {
    .open = "<|channel|>analysis<|message|>",
    .pad = "",
    .close = "<|end|>",
    .gap = START,
    .answer = "<|channel|>final<|message|>",
    .is_message = true,
};

static str word_after(str header, const char *label) {
    const size_t found = str_find(header, str_from(label), 0);
    const size_t begin = found != SIZE_MAX ? found + strlen(label) : header.len;
    size_t end = begin;
    while (end < header.len && header.ptr[end] != ' ' && header.ptr[end] != '<') {
        end++;
    }
    return str_slice(header, begin, end);
}

static bool in_header(chat_parser *p) {
    static const char *const markers[] = {"<|message|>", NULL};
    str before = {0};
    const bool is_whole = input_scan(p, markers, &before) >= 0;
    strbuf_add(&p->header, before);
    const str header = strbuf_str(&p->header);
    if (!is_whole && p->is_last && p->is_complete) {
        output_text(p, header);
        p->step = prose_text;
        return true;
    }
    if (!is_whole) {
        return false;
    }
    input_match(p, markers);
    str recipient = word_after(header, "to=");
    str_strip_prefix(&recipient, "functions.");
    if (recipient.len > 0 && value_count(p->spec->tools) > 0) {
        call_start(p);
        strbuf_add(&p->call.name, recipient);
        p->step = call_before_arguments;
    } else if (str_is(word_after(header, "<|channel|>"), "analysis")) {
        prose_open_reasoning(p);
    } else {
        p->step = prose_text;
    }
    return true;
}

static bool before_header(chat_parser *p) {
    static const char *const starts[] = {"<|start|>", "<|channel|>", "<|constrain|>", " to=", NULL};
    const int found = input_match(p, starts);
    if (found == MATCH_WAIT) {
        return false;
    }
    strbuf_truncate(&p->header, 0);
    strbuf_add(&p->header, found >= 0 ? str_from(starts[found]) : STR(""));
    p->step = found >= 0 ? in_header : prose_text;
    return true;
}

const chat_syntax SYNTAX_HARMONY = {
    .name = "harmony",
    .signatures = {"to=functions.zq_tool<|channel|>", "<|channel|>commentaryto=functions.zq_tool"},
    .reasoning = &REASONING,
    .parser = {.closers = {"<|call|>", "<|end|>"}, .header = before_header},
    .grammar = {.markers = {{"chat-start", "<|start|>"},
                            {"chat-channel", "<|channel|>"},
                            {"chat-constrain", "<|constrain|>"},
                            {"chat-message", "<|message|>"}},
                .before = " to=functions.",
                .middle = "(chat-channel \"commentary\")? "
                          "(\" \"? chat-constrain \"json\" | \" json\" | \" code\")? chat-message",
                .first = "chat-header (chat-channel (\"commentary\" | \"analysis\"))? chat-tool",
                .answer_header = "chat-header chat-channel \"final\" "
                                 "(\" \" chat-constrain \"json\")? chat-message ",
                .rules = "chat-header ::= (chat-start \"assistant\")?\n",
                .triggers = {START " to=", "<|channel|>commentary to=", "<|channel|>analysis to="},
                .trigger_prefix = START,
                .bars_calls = true},
    .history = {.preamble = {.call = START " to=",
                             .before = START "<|channel|>commentary<|message|>",
                             .after = "<|end|>"},
                .refused_marker = "<|channel|>",
                .has_three_efforts = true},
};
