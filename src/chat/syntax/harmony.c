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

/* The word after the last `label`, since a model may begin its header anew. */
static str word_after(str header, const char *label) {
    const size_t at = str_find_last(header, str_from(label));
    size_t begin = at != SIZE_MAX ? at + strlen(label) : header.len;
    while (begin < header.len && header.ptr[begin] == ' ') {
        begin++;
    }
    size_t end = begin;
    while (end < header.len && strchr(" \n<", header.ptr[end]) == NULL) {
        end++;
    }
    return str_slice(header, begin, end);
}

static str recipient_of(const chat_parser *p) {
    str recipient = word_after(strbuf_str(&p->header), "to=");
    str_strip_prefix(&recipient, "functions.");
    return value_count(p->spec->tools) > 0 ? recipient : STR("");
}

static bool is_analysis(const chat_parser *p) {
    return str_starts_with(word_after(strbuf_str(&p->header), "<|channel|>"), STR("analysis"));
}

static bool begin_message(chat_parser *p) {
    if (recipient_of(p).len > 0) {
        call_start(p);
        strbuf_add(&p->call.name, recipient_of(p));
        p->step = call_before_arguments;
    } else if (is_analysis(p)) {
        prose_open_reasoning(p);
    } else {
        p->step = prose_text;
    }
    return true;
}

/* The message has ended inside its header. Its text is what stands after the channel. */
static bool end_in_header(chat_parser *p) {
    const str header = strbuf_str(&p->header);
    const str channel = word_after(header, "<|channel|>");
    const size_t begin = (size_t)(channel.ptr - header.ptr) + channel.len;
    const str text = str_trim(str_slice(header, begin, header.len));
    if (is_analysis(p)) {
        output_begin_reasoning(p);
        output_reasoning(p, text);
        output_end_reasoning(p, true);
    } else if (word_after(header, "to=").len == 0) {
        output_text(p, text);
    }
    p->step = parser_next_message(p);
    return true;
}

static bool in_header(chat_parser *p) {
    enum { AT_MESSAGE, AT_END, AT_START, AT_BRACE };
    /* Only the first brace can open the arguments of a call that lacks its <|message|>. */
    const char *const markers[] = {"<|message|>", "<|end|>", "<|start|>",
                                   p->has_header_brace ? NULL : "{", NULL};
    str before = {0};
    const int found = input_scan(p, markers, &before);
    strbuf_add(&p->header, before);
    if (found == MATCH_WAIT && p->is_last && p->is_complete) {
        output_text(p, strbuf_str(&p->header));
        p->step = prose_text;
        return true;
    }
    if (found == MATCH_WAIT) {
        return false;
    }
    if (found == AT_BRACE) {
        p->has_header_brace = true;
        return recipient_of(p).len == 0 || begin_message(p);
    }
    input_take(p, found != AT_START ? strlen(markers[found]) : 0);
    return found == AT_MESSAGE ? begin_message(p) : end_in_header(p);
}

static bool before_header(chat_parser *p) {
    static const char *const starts[] = {"<|start|>", "<|channel|>", "<|constrain|>", " to=", NULL};
    const int found = input_match(p, starts);
    if (found == MATCH_WAIT) {
        return false;
    }
    strbuf_truncate(&p->header, 0);
    p->has_header_brace = false;
    strbuf_add(&p->header, found >= 0 ? str_from(starts[found]) : STR(""));
    p->step = found >= 0 ? in_header : prose_text;
    return true;
}

const chat_syntax SYNTAX_HARMONY = {
    .name = "harmony",
    .signatures = {"to=functions.zq_tool<|channel|>", "<|channel|>commentaryto=functions.zq_tool"},
    .reasoning = &REASONING,
    .parser = {.closers = {"<|call|>", "<|end|>"},
               .header = before_header,
               .header_starts = {"<|start|>", "<|channel|>"}},
    .grammar = {.markers = {{"chat-start", "<|start|>"},
                            {"chat-channel", "<|channel|>"},
                            {"chat-constrain", "<|constrain|>"},
                            {"chat-message", "<|message|>"}},
                .head = "\" to=\" \"functions.\"?",
                .middle = "(\" \"? chat-channel (\"commentary\" | \"analysis\"))? "
                          "(\" \"? chat-constrain \" \"? \"json\" | \" json\" | \" code\")? \" \"? "
                          "(chat-message chat-space)?",
                .first = "chat-header (chat-channel (\"commentary\" | \"analysis\"))? chat-tool",
                .last = "chat-space",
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
