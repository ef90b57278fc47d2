/* prose.c: finds the markers at which text and reasoning end.
 *
 * A call in reasoning, and any marker in Markdown's code, is in doubt: the model may only show it,
 * or may have forgotten to close what it stands in. It is held until what follows tells which. */
#include "chat/parse/prose.h"

#include "chat/parse/call.h"
#include "chat/parse/output.h"

enum { MAX_FINAL_SPACE_BYTES = 64 };

static void add_openers(const chat_parser *p, marker_list *markers) {
    if (value_count(p->spec->tools) > 0 && !p->is_to_user) {
        marker_list_add(markers, p->syntax->parser.openers, SYNTAX_MAX_SPELLINGS);
        marker_list_add(markers, p->syntax->parser.bare_openers, SYNTAX_MAX_SPELLINGS);
    }
}

static void follow_code(chat_parser *p, str text) {
    for (size_t i = 0; i < text.len; i++) {
        const str byte = str_slice(text, i, i + 1);
        markdown_code_add(&p->code, byte);
        p->has_fenced_text =
            p->code.place == MARKDOWN_FENCE &&
            (p->has_fenced_text || (!p->code.is_on_first_line && str_trim(byte).len > 0));
    }
}

static void begin_doubt(chat_parser *p, markdown_place place) {
    p->is_in_doubt = true;
    p->is_shown = place == MARKDOWN_FENCE && !p->has_fenced_text;
}

static void add_prose(chat_parser *p, str text) {
    follow_code(p, text);
    if (p->is_in_doubt) {
        strbuf_add(&p->doubted, text);
    } else {
        (p->is_reasoning ? output_reasoning : output_text)(p, text);
    }
}

/* What was in doubt is only prose. */
static void release(chat_parser *p) {
    (p->is_reasoning ? output_reasoning : output_text)(p, strbuf_str(&p->doubted));
    strbuf_truncate(&p->doubted, 0);
    p->is_in_doubt = false;
}

/* The marker at the front of the input is none. */
static bool pass_marker(chat_parser *p) {
    add_prose(p, input_take(p, 1));
    return true;
}

static markdown_place marker_place(const chat_parser *p) {
    return p->is_settled ? MARKDOWN_PROSE : markdown_code_peek(p->code, p->input.ptr[0]);
}

static bool is_quoted(const chat_parser *p) {
    return !p->is_settled && markdown_code_is_quoting(&p->code);
}

/* Reasoning */

static bool in_reasoning(chat_parser *p);

static bool after_reasoning(chat_parser *p) {
    const bool has_gap = p->spec->traits->reasoning->gap[0] == '\n';
    if (!input_skip(p, has_gap ? "\n" : "")) {
        return false;
    }
    p->step = parser_next_message(p);
    return true;
}

static bool end_reasoning(chat_parser *p) {
    release(p);
    output_end_reasoning(p, true);
    p->code = (markdown_code){0};
    p->step = after_reasoning;
    return true;
}

static bool has_opener(const chat_parser *p) {
    marker_list openers = {0};
    add_openers(p, &openers);
    chat_parser ahead = *p;
    str before = {0};
    return input_scan(&ahead, openers.items, &before) >= 0;
}

/* The closing marker is in code, which the model may have left open. It is quoted if the reasoning
 * is closed again later, or if a call follows in a reply that is cut off. */
static bool at_close_in_code(chat_parser *p) {
    const str close = str_from(p->spec->traits->reasoning->close);
    size_t at = str_find(p->input, close, p->n_searched_bytes);
    while (at != SIZE_MAX &&
           str_starts_with(str_slice(p->input, at + close.len, p->input.len), STR("`"))) {
        at = str_find(p->input, close, at + 1);
    }
    const bool is_closed_again = at != SIZE_MAX && (at + close.len < p->input.len || p->is_last);
    if (!is_closed_again && !p->is_last) {
        p->n_searched_bytes = p->input.len > close.len ? p->input.len - close.len : 1;
        return false;
    }
    if (is_closed_again || (!p->is_complete && has_opener(p))) {
        pass_marker(p);
        p->code.spans_lines = true;
        p->step = in_reasoning;
        return true;
    }
    input_take(p, close.len);
    return end_reasoning(p);
}

/* A budget may close the reasoning in the middle of code. */
static bool at_close(chat_parser *p) {
    const size_t n_bytes = strlen(p->spec->traits->reasoning->close);
    const str rest = str_slice(p->input, n_bytes, p->input.len);
    const bool is_inline = marker_place(p) == MARKDOWN_INLINE;
    if (is_inline && str_starts_with(rest, STR("`"))) {
        return pass_marker(p);
    }
    const bool may_be_last = rest.len <= MAX_FINAL_SPACE_BYTES && str_trim(rest).len == 0;
    if ((is_inline && rest.len == 0 && !p->is_last) || (p->is_in_doubt && may_be_last)) {
        return false;
    }
    const bool is_forced =
        p->spec->has_budget && p->outcome.n_reasoning_tokens >= p->spec->budget_tokens;
    if (markdown_is_code(marker_place(p)) && !is_forced &&
        !p->spec->traits->reasoning->is_message) {
        p->n_searched_bytes = 1;
        p->step = at_close_in_code;
        return true;
    }
    input_take(p, n_bytes);
    return end_reasoning(p);
}

static bool in_reasoning(chat_parser *p) {
    marker_list markers = {{p->spec->traits->reasoning->close}, 1};
    marker_list_add(&markers, p->syntax->parser.header_starts, SYNTAX_MAX_SPELLINGS);
    const int n_ends = (int)markers.count;
    if (!p->is_in_doubt && !p->is_settled) {
        add_openers(p, &markers);
    }
    str before = {0};
    const int found = input_scan(p, markers.items, &before);
    add_prose(p, before);
    if (found <= 0) {
        return found == 0 && at_close(p);
    }
    if (found < n_ends) {
        return marker_place(p) == MARKDOWN_PROSE && !is_quoted(p) ? end_reasoning(p)
                                                                  : pass_marker(p);
    }
    if (marker_place(p) != MARKDOWN_INLINE && !is_quoted(p)) {
        begin_doubt(p, marker_place(p));
    }
    return pass_marker(p);
}

bool prose_open_reasoning(chat_parser *p) {
    output_begin_reasoning(p);
    p->code = (markdown_code){0};
    p->step = in_reasoning;
    return true;
}

/* The prompt holds the opening marker, and perhaps its padding. */
static bool resume_reasoning(chat_parser *p) {
    prose_open_reasoning(p);
    output_reasoning(p, str_from(p->spec->lacks_padding ? "" : p->spec->traits->reasoning->pad));
    return true;
}

/* Text */

static bool may_open_reasoning(const chat_parser *p) {
    const reasoning_syntax *reasoning = p->spec->traits->reasoning;
    const bool is_at_start = !p->text.has_begun && !p->has_reasoned && p->outcome.n_calls == 0;
    return !reasoning->is_message && (reasoning->may_recur || is_at_start);
}

static bool at_open(chat_parser *p, const char *marker) {
    const int found = input_match(p, (const char *const[]){p->spec->traits->reasoning->open, NULL});
    input_take(p, found == MATCH_NONE ? strlen(marker) : 0);
    return found != MATCH_WAIT && prose_open_reasoning(p);
}

static bool in_code(chat_parser *p) {
    while (p->input.len > 0 && markdown_code_peek(p->code, p->input.ptr[0]) != MARKDOWN_PROSE) {
        add_prose(p, input_take(p, 1));
    }
    if (p->input.len == 0 && !(p->is_last && markdown_code_peek(p->code, '\n') == MARKDOWN_PROSE)) {
        return false;
    }
    release(p);
    p->step = prose_text;
    return true;
}

/* What an imitated or quoted opener stands before is no call either, though it could be one alone.
 */
static bool after_imitation(chat_parser *p) {
    const str rest = p->input;
    const bool has_more = input_skip(p, INPUT_SPACE);
    add_prose(p, str_slice(rest, 0, rest.len - p->input.len));
    if (has_more) {
        add_prose(p, input_take(p, p->input.ptr[0] == '<' || p->input.ptr[0] == '{'));
        p->step = prose_text;
    }
    return has_more;
}

static bool end_message(chat_parser *p, size_t n_marker_bytes) {
    input_take(p, n_marker_bytes);
    strbuf_truncate(&p->text.held, p->text.has_begun ? p->text.held.len : 0);
    p->code = (markdown_code){0};
    p->step = parser_next_message(p);
    return true;
}

static bool end_reply(chat_parser *p) {
    strbuf_truncate(&p->text.held, 0);
    return call_abandon(p);
}

bool prose_text(chat_parser *p) {
    const reasoning_syntax *reasoning = p->spec->traits->reasoning;
    const bool may_close = reasoning != NULL && (reasoning->is_message || reasoning->may_recur);
    const char *open = reasoning == NULL || !may_open_reasoning(p) ? NULL
                       : reasoning->short_open != NULL             ? reasoning->short_open
                                                                   : reasoning->open;
    const char *close = may_close ? reasoning->close : NULL;
    marker_list markers = {0};
    marker_list_add(&markers, p->syntax->parser.header_starts, SYNTAX_MAX_SPELLINGS);
    const int n_header_starts = (int)markers.count;
    marker_list_add(&markers, p->syntax->parser.reply_ends, SYNTAX_MAX_SPELLINGS);
    const int n_ends = (int)markers.count;
    marker_list_add(&markers, &open, 1);
    marker_list_add(&markers, &close, 1);
    marker_list_add(&markers, &p->imitated_opener, 1);
    add_openers(p, &markers);
    str before = {0};
    const int found = input_scan(p, markers.items, &before);
    add_prose(p, before);
    if (found == MATCH_WAIT) {
        return false;
    }
    const char *marker = markers.items[found];
    if (marker == open && !may_open_reasoning(p)) {
        return true;
    }
    if (marker == p->imitated_opener) {
        add_prose(p, input_take(p, strlen(marker)));
        p->step = after_imitation;
        return true;
    }
    if (found < n_ends) {
        if (marker_place(p) != MARKDOWN_PROSE || is_quoted(p)) {
            return pass_marker(p);
        }
        return found < n_header_starts ? end_message(p, 0) : end_reply(p);
    }
    /* Some models put a call right after their text, which may be an indented paragraph. */
    const markdown_place place = marker_place(p);
    const bool is_in_code =
        place != MARKDOWN_PROSE &&
        (place != MARKDOWN_INDENTED || !p->code.is_mid_line || p->code.last == ' ');
    if (!is_in_code && marker != close && is_quoted(p)) {
        const bool is_whole = str_starts_with(p->input, str_from(marker));
        add_prose(p, input_take(p, is_whole ? strlen(marker) : 1));
        p->step = after_imitation;
        return true;
    }
    if (is_in_code) {
        begin_doubt(p, place);
        pass_marker(p);
        p->code.spans_lines = true;
        p->step = in_code;
        return true;
    }
    if (marker == open || marker == close) {
        return marker == open ? at_open(p, marker) : end_message(p, strlen(marker));
    }
    if (p->is_settled && p->input.len > p->max_call_bytes) {
        return pass_marker(p);
    }
    p->n_final_bytes = p->is_after_call ? p->n_final_bytes : p->input.len;
    call_open(p);
    return true;
}

void prose_settle(chat_parser *p, size_t n_call_bytes) {
    const str doubted = strbuf_str(&p->doubted);
    /* A fence that holds nothing else was opened to show them. */
    n_call_bytes = p->is_shown && n_call_bytes == doubted.len ? 0 : n_call_bytes;
    p->is_in_doubt = false;
    p->is_settled = true;
    p->max_call_bytes = n_call_bytes;
    if (p->is_reasoning) {
        output_reasoning(p, str_slice(doubted, 0, doubted.len - n_call_bytes));
    }
    if (!p->is_reasoning || n_call_bytes > 0) {
        strbuf_truncate(&p->pending, 0);
        strbuf_add(&p->pending, str_slice(doubted, p->is_reasoning ? doubted.len - n_call_bytes : 0,
                                          doubted.len));
        if (p->is_reasoning) {
            output_end_reasoning(p, true);
        }
        p->step = prose_text;
    }
    strbuf_truncate(&p->doubted, 0);
}

parser_step *prose_first_step(chat_parser *p) {
    const reply_spec *spec = p->spec;
    p->text.has_begun = spec->place == REPLY_IN_TEXT;
    follow_code(p, spec->answer_start);
    if (spec->place == REPLY_IN_REASONING) {
        p->is_reasoning = true;
        p->reasoning.has_begun = spec->is_continued;
        return spec->is_continued ? in_reasoning : resume_reasoning;
    }
    if (spec->place == REPLY_AFTER_REASONING && spec->lacks_padding) {
        return after_reasoning;
    }
    return spec->place == REPLY_IN_TEXT ? prose_text : parser_next_message(p);
}
