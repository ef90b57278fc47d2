/* prose.c: finds the markers at which text and reasoning end. */
#include "chat/parse/prose.h"

#include "chat/parse/call.h"
#include "chat/parse/output.h"

static bool has_tools(const chat_parser *p) {
    return value_count(p->spec->tools) > 0;
}

/* Reasoning */

static bool after_reasoning(chat_parser *p) {
    const bool has_gap = p->spec->traits->reasoning->gap[0] == '\n';
    if (!input_skip(p, has_gap ? "\n" : "")) {
        return false;
    }
    p->step = parser_next_message(p);
    return true;
}

static bool close_reasoning(chat_parser *p) {
    input_take(p, strlen(p->spec->traits->reasoning->close));
    output_end_reasoning(p, true);
    p->step = after_reasoning;
    return true;
}

/* A call inside reasoning is only thought of if that is closed later. If the reply ends with it,
 * the model has only forgotten to close. */
static bool in_reasoned_call(chat_parser *p) {
    const reasoning_syntax *reasoning = p->spec->traits->reasoning;
    const char *const markers[] = {reasoning->close, NULL};
    str before = {0};
    const bool is_closed = input_scan(p, markers, &before) >= 0;
    strbuf_add(&p->reasoned_call, before);
    if (!is_closed && !p->is_last) {
        return false;
    }
    const str text = strbuf_str(&p->reasoned_call);
    if (is_closed || !p->is_complete ||
        !str_ends_with(str_trim(text), str_from(reasoning->call_close))) {
        output_reasoning(p, text);
        return is_closed && close_reasoning(p);
    }
    output_end_reasoning(p, true);
    p->input = text;
    p->step = prose_text;
    return true;
}

static bool in_reasoning(chat_parser *p) {
    const reasoning_syntax *reasoning = p->spec->traits->reasoning;
    const char *const markers[] = {reasoning->close, has_tools(p) ? reasoning->call_open : NULL,
                                   NULL};
    str before = {0};
    const int found = input_scan(p, markers, &before);
    output_reasoning(p, before);
    if (found == 1) {
        p->step = in_reasoned_call;
    }
    return found == 0 ? close_reasoning(p) : found == 1;
}

bool prose_open_reasoning(chat_parser *p) {
    output_begin_reasoning(p);
    p->step = in_reasoning;
    return true;
}

/* The prompt holds the opening marker and its padding. */
static bool resume_reasoning(chat_parser *p) {
    prose_open_reasoning(p);
    output_reasoning(p, str_from(p->spec->traits->reasoning->pad));
    return true;
}

/* Text */

static bool may_open_reasoning(const chat_parser *p) {
    const reasoning_syntax *reasoning = p->spec->traits->reasoning;
    const bool is_at_start = !p->text.has_begun && !p->has_reasoned && p->outcome.n_calls == 0;
    return !reasoning->is_message && (reasoning->may_recur || is_at_start);
}

bool prose_text(chat_parser *p) {
    const reasoning_syntax *reasoning = p->spec->traits->reasoning;
    const bool may_close = reasoning != NULL && (reasoning->is_message || reasoning->may_recur);
    const char *open = reasoning != NULL && may_open_reasoning(p) ? reasoning->open : NULL;
    const char *close = may_close ? reasoning->close : NULL;
    marker_list markers = {0};
    marker_list_add(&markers, &open, 1);
    marker_list_add(&markers, &close, 1);
    if (has_tools(p)) {
        marker_list_add(&markers, p->syntax->parser.openers, SYNTAX_MAX_SPELLINGS);
        marker_list_add(&markers, p->syntax->parser.bare_openers, SYNTAX_MAX_SPELLINGS);
    }
    str before = {0};
    const int found = input_scan(p, markers.items, &before);
    output_text(p, before);
    if (found == MATCH_WAIT) {
        return false;
    }
    if (markers.items[found] == open) {
        return !may_open_reasoning(p) ||
               (input_match(p, markers.items) >= 0 && prose_open_reasoning(p));
    }
    if (markers.items[found] == close) {
        input_match(p, markers.items);
        p->step = parser_next_message(p);
    } else {
        call_open(p);
    }
    return true;
}

parser_step *prose_first_step(chat_parser *p) {
    const reply_spec *spec = p->spec;
    p->text.has_begun = spec->place == REPLY_IN_TEXT;
    if (spec->place == REPLY_IN_REASONING) {
        p->is_reasoning = true;
        p->reasoning.has_begun = spec->is_continued;
        return spec->is_continued ? in_reasoning : resume_reasoning;
    }
    return spec->place == REPLY_IN_TEXT ? prose_text : parser_next_message(p);
}
