/* output.c: joins events of one kind, and holds white space back until its meaning is known. */
#include "chat/parse/output.h"

chat_event *output_events(const chat_parser *p, size_t *n_events) {
    *n_events = p->events.len / sizeof(chat_event);
    return (chat_event *)(void *)p->events.ptr;
}

/* Events hold lengths only, until `out` has stopped moving. */
void output_emit(chat_parser *p, chat_event_kind kind, str text) {
    const bool joins = kind != CHAT_EVENT_CALL_BEGIN && kind != CHAT_EVENT_CALL_END;
    const size_t begin = p->out.len;
    strbuf_add(&p->out, text);
    spelling_restore(&p->out, begin);
    text.len = p->out.len - begin;
    if (joins && text.len == 0) {
        return;
    }
    size_t n_events = 0;
    chat_event *events = output_events(p, &n_events);
    if (joins && n_events > 0 && events[n_events - 1].kind == kind) {
        events[n_events - 1].text.len += text.len;
        return;
    }
    chat_event event = {.kind = kind, .text.len = text.len};
    event.call_index = kind >= CHAT_EVENT_CALL_BEGIN ? p->outcome.n_calls - 1 : 0;
    if (kind == CHAT_EVENT_CALL_BEGIN) {
        spelling_restore(&p->call.id, 0);
        strbuf_add(&p->out, strbuf_str(&p->call.id));
        event.call_id.len = p->call.id.len;
    }
    strbuf_add(&p->events, (str){(const char *)&event, sizeof event});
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

void output_text(chat_parser *p, str text) {
    str solid = up_to_trailing_space(text);
    if (p->spec->has_stop_in_space && (solid.len > 0 || (p->text.has_begun && !p->is_after_call))) {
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

void output_end_text_before_call(chat_parser *p) {
    const str held = strbuf_str(&p->text.held);
    const str gap = p->spec->traits->call_gap;
    if (p->text.has_begun && !p->is_after_call && str_ends_with(held, gap)) {
        emit_text(p, str_slice(held, 0, held.len - gap.len));
    }
    strbuf_truncate(&p->text.held, 0);
}

/* Reasoning */

static void emit_reasoning(chat_parser *p, str text) {
    output_emit(p, CHAT_EVENT_REASONING, text);
    if (p->spec->reasoning_format == CHAT_REASONING_BOTH) {
        emit_text(p, text);
    }
}

void output_begin_reasoning(chat_parser *p) {
    if (p->spec->reasoning_format == CHAT_REASONING_INLINE) {
        emit_text(p, str_from(p->spec->traits->reasoning->open));
    }
    strbuf_truncate(&p->text.held, p->text.has_begun ? p->text.held.len : 0);
    p->is_reasoning = true;
}

void output_reasoning(chat_parser *p, str text) {
    if (p->spec->reasoning_format == CHAT_REASONING_INLINE) {
        emit_text(p, text);
        return;
    }
    prose *r = &p->reasoning;
    const str solid = up_to_trailing_space(text);
    if (solid.len > 0) {
        strbuf_add(&r->held, solid);
        str ready = strbuf_str(&r->held);
        if (!r->has_begun) {
            str_strip_prefix(&ready, p->spec->traits->reasoning->pad);
            emit_text(p,
                      p->spec->reasoning_format == CHAT_REASONING_BOTH ? STR("<think>") : STR(""));
        }
        emit_reasoning(p, ready);
        strbuf_truncate(&r->held, 0);
        r->has_begun = true;
    }
    strbuf_add(&r->held, str_slice(text, solid.len, text.len));
}

void output_end_reasoning(chat_parser *p, bool is_closed) {
    const reasoning_syntax *syntax = p->spec->traits->reasoning;
    str held = strbuf_str(&p->reasoning.held);
    if (p->reasoning.has_begun) {
        str_strip_suffix(&held, is_closed ? syntax->pad : "");
        emit_reasoning(p, held);
    }
    if (p->spec->reasoning_format == CHAT_REASONING_INLINE && is_closed) {
        emit_text(p, str_from(syntax->close));
        emit_text(p, str_from(syntax->gap));
        emit_text(p, str_from(syntax->answer));
    } else if (p->spec->reasoning_format == CHAT_REASONING_BOTH && p->reasoning.has_begun) {
        emit_text(p, STR("</think>"));
    }
    strbuf_truncate(&p->reasoning.held, 0);
    p->reasoning.has_begun = false;
    p->is_reasoning = false;
    p->has_reasoned = true;
}

void output_finish(chat_parser *p) {
    if (p->is_reasoning) {
        output_end_reasoning(p, false);
    }
    if (!p->is_after_call && !p->outcome.is_cut_off) {
        emit_text(p, strbuf_str(&p->text.held));
    }
    strbuf_truncate(&p->text.held, 0);
}
