/* parse_prose.c: text, reasoning, and the headers of harmony's messages.
 *
 * Only the white space that the template will put back is dropped, so that a reply which returns in
 * the history renders as it was generated. */
#include "chat/parser_state.h"

static bool is_harmony(const chat_parser *p) {
    return p->plan->traits->calls == CALLS_HARMONY;
}

static bool has_tools(const chat_parser *p) {
    return value_count(p->plan->tools) > 0;
}

/* The part of `text` that is to be emitted after what was held; empty if all of it is held. */
static str up_to_trailing_space(str text) {
    const str trimmed = str_trim(text);
    return str_slice(text, 0, trimmed.len > 0 ? (size_t)(trimmed.ptr - text.ptr) + trimmed.len : 0);
}

/* Text */

static void emit_text(chat_parser *p, str text) {
    output_emit(p, CHAT_EVENT_TEXT, text);
}

void prose_add_text(chat_parser *p, str text) {
    str solid = up_to_trailing_space(text);
    if (p->plan->has_stop_in_space && (solid.len > 0 || (p->text.has_begun && !p->is_after_call))) {
        solid = text;
    }
    if (solid.len > 0) {
        emit_text(p, strbuf_str(&p->text.held));
        emit_text(p, solid);
        strbuf_truncate(&p->text.held, 0);
        p->text.has_begun = true;
        p->is_after_call = false;
    }
    strbuf_add(&p->text.held, str_slice(text, solid.len, text.len));
}

void prose_end_before_call(chat_parser *p) {
    const str held = strbuf_str(&p->text.held);
    const str gap = p->plan->traits->call_gap;
    if (p->text.has_begun && !p->is_after_call && str_ends_with(held, gap)) {
        emit_text(p, str_slice(held, 0, held.len - gap.len));
    }
    strbuf_truncate(&p->text.held, 0);
}

/* Reasoning */

static void emit_reasoning(chat_parser *p, str text) {
    output_emit(p, CHAT_EVENT_REASONING, text);
    if (p->plan->reasoning_format == CHAT_REASONING_BOTH) {
        emit_text(p, text);
    }
}

static void add_reasoning(chat_parser *p, str text) {
    if (p->plan->reasoning_format == CHAT_REASONING_INLINE) {
        emit_text(p, text);
        return;
    }
    prose *r = &p->reasoning;
    const str solid = up_to_trailing_space(text);
    if (solid.len > 0) {
        strbuf_add(&r->held, solid);
        str ready = strbuf_str(&r->held);
        if (!r->has_begun) {
            str_strip_prefix(&ready, p->plan->traits->reasoning->pad);
            emit_text(p,
                      p->plan->reasoning_format == CHAT_REASONING_BOTH ? STR("<think>") : STR(""));
        }
        emit_reasoning(p, ready);
        strbuf_truncate(&r->held, 0);
        r->has_begun = true;
    }
    strbuf_add(&r->held, str_slice(text, solid.len, text.len));
}

static void end_reasoning(chat_parser *p, bool is_closed) {
    const reasoning_syntax *syntax = p->plan->traits->reasoning;
    str held = strbuf_str(&p->reasoning.held);
    if (p->reasoning.has_begun) {
        str_strip_suffix(&held, is_closed ? syntax->pad : "");
        emit_reasoning(p, held);
    }
    if (p->plan->reasoning_format == CHAT_REASONING_INLINE && is_closed) {
        emit_text(p, str_from(syntax->close));
        emit_text(p, str_from(syntax->gap));
        emit_text(p, str_from(syntax->answer));
    } else if (p->plan->reasoning_format == CHAT_REASONING_BOTH && p->reasoning.has_begun) {
        emit_text(p, STR("</think>"));
    }
    strbuf_truncate(&p->reasoning.held, 0);
    p->reasoning.has_begun = false;
    p->is_reasoning = false;
    p->has_reasoned = true;
}

static bool after_reasoning(chat_parser *p) {
    const bool has_gap = p->plan->traits->reasoning->gap[0] == '\n';
    if (!input_skip(p, has_gap ? "\n" : "")) {
        return false;
    }
    p->step = is_harmony(p) ? prose_header : prose_text;
    return true;
}

static bool close_reasoning(chat_parser *p) {
    input_take(p, strlen(p->plan->traits->reasoning->close));
    end_reasoning(p, true);
    p->step = after_reasoning;
    return true;
}

/* A call inside reasoning is a draft if the reasoning is closed later. If the reply ends with it,
 * the model has only forgotten to close. */
static bool in_drafted_call(chat_parser *p) {
    const char *const markers[] = {p->plan->traits->reasoning->close, NULL};
    str before = {0};
    const bool is_closed = input_scan(p, markers, &before) >= 0;
    strbuf_add(&p->drafted, before);
    if (!is_closed && !p->is_last) {
        return false;
    }
    const str drafted = strbuf_str(&p->drafted);
    if (is_closed || !p->is_complete || !str_ends_with(str_trim(drafted), STR("</tool_call>"))) {
        add_reasoning(p, drafted);
        return is_closed && close_reasoning(p);
    }
    end_reasoning(p, true);
    p->input = drafted;
    p->step = prose_text;
    return true;
}

static bool in_reasoning(chat_parser *p) {
    const bool may_call = has_tools(p) && p->plan->traits->reasoning == &reasoning_tags;
    const char *const markers[] = {p->plan->traits->reasoning->close,
                                   may_call ? "<tool_call>" : NULL, NULL};
    str before = {0};
    const int found = input_scan(p, markers, &before);
    add_reasoning(p, before);
    if (found == 1) {
        p->step = in_drafted_call;
    }
    return found == 0 ? close_reasoning(p) : found == 1;
}

static bool open_reasoning(chat_parser *p) {
    if (p->plan->reasoning_format == CHAT_REASONING_INLINE) {
        emit_text(p, str_from(p->plan->traits->reasoning->open));
    }
    strbuf_truncate(&p->text.held, p->text.has_begun ? p->text.held.len : 0);
    p->is_reasoning = true;
    p->step = in_reasoning;
    return true;
}

/* The prompt holds the opening marker and its padding. */
static bool resume_reasoning(chat_parser *p) {
    open_reasoning(p);
    add_reasoning(p, str_from(p->plan->traits->reasoning->pad));
    return true;
}

/* Harmony: <|start|>assistant to=functions.NAME<|channel|>CHANNEL <|constrain|>json<|message|>,
 * where the recipient may also follow the channel. */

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
        prose_add_text(p, header);
        p->step = prose_text;
        return true;
    }
    if (!is_whole) {
        return false;
    }
    input_match(p, markers);
    str recipient = word_after(header, "to=");
    str_strip_prefix(&recipient, "functions.");
    if (recipient.len > 0 && has_tools(p)) {
        calls_open_named(p, recipient);
    } else if (str_is(word_after(header, "<|channel|>"), "analysis")) {
        open_reasoning(p);
    } else {
        p->step = prose_text;
    }
    return true;
}

bool prose_header(chat_parser *p) {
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

/* `<think>` is ordinary text, unless the reply begins with it. Gemma's channel may come anywhere.
 */
static bool may_open_reasoning(const chat_parser *p) {
    const reasoning_syntax *syntax = p->plan->traits->reasoning;
    const bool is_at_start = !p->text.has_begun && !p->has_reasoned && p->outcome.n_calls == 0;
    return syntax == &reasoning_gemma || (syntax != NULL && !is_harmony(p) && is_at_start);
}

bool prose_text(chat_parser *p) {
    const reasoning_syntax *syntax = p->plan->traits->reasoning;
    const char *markers[8] = {0};
    size_t n_markers = 0;
    const char *open = may_open_reasoning(p) ? syntax->open : NULL;
    const char *close = is_harmony(p) || syntax == &reasoning_gemma ? syntax->close : NULL;
    markers[n_markers] = open;
    n_markers += open != NULL;
    markers[n_markers] = close;
    n_markers += close != NULL;
    for (const char *const *opener = calls_openers(p->plan); *opener != NULL; opener++) {
        markers[n_markers++] = *opener;
    }
    str before = {0};
    const int found = input_scan(p, markers, &before);
    prose_add_text(p, before);
    if (found == MATCH_WAIT) {
        return false;
    }
    if (markers[found] == open) {
        return !may_open_reasoning(p) || (input_match(p, markers) >= 0 && open_reasoning(p));
    }
    if (markers[found] == close) {
        input_match(p, markers);
        p->step = is_harmony(p) ? prose_header : prose_text;
    } else {
        calls_open(p);
    }
    return true;
}

parser_step *prose_first_step(chat_parser *p) {
    const reply_plan *plan = p->plan;
    p->text.has_begun = plan->place == REPLY_IN_TEXT;
    if (plan->place == REPLY_IN_REASONING) {
        p->is_reasoning = true;
        p->reasoning.has_begun = plan->is_continued;
        return plan->is_continued ? in_reasoning : resume_reasoning;
    }
    return is_harmony(p) && plan->place != REPLY_IN_TEXT ? prose_header : prose_text;
}

void prose_finish(chat_parser *p) {
    if (p->is_reasoning) {
        end_reasoning(p, false);
    }
    if (!p->is_after_call && !p->outcome.is_cut_off) {
        emit_text(p, strbuf_str(&p->text.held));
    }
    strbuf_truncate(&p->text.held, 0);
}
