/* call.c: a call's course, from its opener to its closer. */
#include "chat/parse/call.h"

#include "chat/parse/output.h"

enum { MAX_NAME_BYTES = 512 };

void call_start(chat_parser *p) {
    call_state *c = &p->call;
    strbuf *const buffers[] = {&c->raw, &c->name, &c->id, &c->arguments};
    for (size_t i = 0; i < COUNT_OF(buffers); i++) {
        strbuf_truncate(buffers[i], 0);
    }
    c->is_tentative = true;
    c->n_parameters = 0;
}

void call_open(chat_parser *p) {
    marker_list openers = {0};
    marker_list_add(&openers, p->syntax->parser.openers, SYNTAX_MAX_SPELLINGS);
    call_start(p);
    p->call.is_in_list = false;
    p->call.is_wrapped = input_match(p, openers.items) >= 0;
    p->step = p->syntax->parser.body;
}

bool call_is_known(const chat_parser *p) {
    return value_find_key(p->spec->tools, value_str(strbuf_str(&p->call.name))) != SIZE_MAX;
}

void call_begin(chat_parser *p) {
    output_end_text_before_call(p);
    p->call.is_tentative = false;
    p->call.is_open = true;
    p->outcome.n_calls++;
    output_emit(p, CHAT_EVENT_CALL_BEGIN, strbuf_str(&p->call.name));
}

void call_end(chat_parser *p) {
    output_emit(p, CHAT_EVENT_CALL_END, STR(""));
    p->call.is_open = false;
    p->is_after_call = true;
    p->code = (markdown_code){0};
}

bool call_reject(chat_parser *p) {
    if (p->call.is_tentative) {
        p->call.is_tentative = false;
        markdown_code_add(&p->code, strbuf_str(&p->call.raw));
        output_text(p, strbuf_str(&p->call.raw));
    }
    p->step = p->text_step;
    return true;
}

static bool ignore_rest(chat_parser *p) {
    input_take(p, p->input.len);
    return false;
}

bool call_abandon(chat_parser *p) {
    p->step = ignore_rest;
    return true;
}

int call_read_line_name(chat_parser *p, const char *const *markers, strbuf *name) {
    marker_list ends = {0};
    marker_list_add(&ends, markers, SIZE_MAX);
    marker_list_add(&ends, (const char *const[]){"\n"}, 1);
    str before = {0};
    const int found = input_scan(p, ends.items, &before);
    strbuf_add(name, before);
    return found != MATCH_WAIT && (name->len == 0 || name->len > MAX_NAME_BYTES) ? MATCH_NONE
                                                                                 : found;
}

int call_read_name(chat_parser *p, const char *const *markers, strbuf *name) {
    const int found = call_read_line_name(p, markers, name);
    return found >= 0 && markers[found] == NULL ? MATCH_NONE : found;
}

bool call_read_json(chat_parser *p, strbuf *out) {
    str rest = p->input;
    json_stream_add(&p->call.json, &rest, p->is_last, out);
    input_take(p, p->input.len - rest.len);
    return p->call.json.state >= JSON_DONE;
}

static bool in_arguments(chat_parser *p) {
    json_stream *json = &p->call.json;
    strbuf_truncate(&p->scratch, 0);
    const bool has_ended = call_read_json(p, &p->scratch);
    /* Closing brackets are the one thing that is safe to supply. */
    const bool is_at_end = has_ended ? json->state == JSON_DONE || p->input.ptr[0] == '<'
                                     : p->is_last && p->is_complete;
    const bool is_whole = is_at_end && json_stream_is_whole(json);
    if (is_whole) {
        json_stream_close(json, &p->scratch);
    }
    output_emit(p, CHAT_EVENT_CALL_ARGUMENTS, strbuf_str(&p->scratch));
    if (!is_whole) {
        return has_ended && call_abandon(p);
    }
    call_end(p);
    p->step = p->call.after_arguments;
    return true;
}

bool call_begin_arguments(chat_parser *p, parser_step *then) {
    call_begin(p);
    json_stream_reset(&p->call.json);
    p->call.after_arguments = then;
    p->step = in_arguments;
    return true;
}

bool call_before_arguments(chat_parser *p) {
    if (!input_skip(p, INPUT_SPACE)) {
        return false;
    }
    return p->input.ptr[0] == '{' ? call_begin_arguments(p, call_after) : call_reject(p);
}

static bool before_name(chat_parser *p) {
    const bool has_more = input_skip(p, INPUT_SPACE);
    p->step = has_more ? p->call.in_name : before_name;
    return has_more;
}

bool call_after_block_opener(chat_parser *p, const char *marker, parser_step *then) {
    const char *const markers[] = {marker, NULL};
    const int found = input_skip(p, INPUT_SPACE) ? input_match(p, markers) : MATCH_WAIT;
    if (found < 0) {
        return found == MATCH_NONE && !input_is_cut_off(p, markers) && call_reject(p);
    }
    strbuf_truncate(&p->call.key, 0);
    p->call.is_wrapped = true;
    p->call.in_name = then;
    p->step = before_name;
    return true;
}

/* False if nothing follows yet. */
static bool skip_separators(chat_parser *p) {
    const char *separators = p->call.is_in_list ? ",]" : p->syntax->parser.separators;
    for (size_t n_left = SIZE_MAX; p->input.len < n_left;) {
        n_left = p->input.len;
        input_skip(p, INPUT_SPACE);
        input_skip(p, separators != NULL ? separators : "");
    }
    return p->input.len > 0;
}

bool call_after(chat_parser *p) {
    if (p->spec->single_call) { /* no grammar holds the calls in unclosed reasoning */
        return call_abandon(p);
    }
    const syntax_parser *syntax = &p->syntax->parser;
    marker_list markers = {0};
    marker_list_add(&markers, syntax->call_ends, SYNTAX_MAX_SPELLINGS);
    const int n_call_ends = (int)markers.count;
    marker_list_add(&markers, syntax->closers, SYNTAX_MAX_SPELLINGS);
    marker_list_add(&markers, &syntax->next_call, 1);
    const int found = skip_separators(p) ? input_peek(p, markers.items) : MATCH_WAIT;
    if (found == MATCH_WAIT || input_is_cut_off(p, markers.items)) {
        return false;
    }
    const bool is_next = found >= 0 ? markers.items[found] == syntax->next_call
                                    : p->call.is_in_list && p->input.ptr[0] == '{';
    if (is_next) {
        call_start(p);
        p->call.is_wrapped = true;
        p->step = syntax->body;
        return true;
    }
    input_take(p, found >= 0 ? strlen(markers.items[found]) : 0);
    p->step = found >= 0 && found < n_call_ends ? call_after : parser_next_message(p);
    return true;
}

void call_finish(chat_parser *p) {
    /* The start of a call that was cut off is not for the user to read. */
    const bool is_markup = !p->is_complete && (p->call.is_wrapped || call_is_known(p));
    if (p->call.is_tentative && !is_markup) {
        input_take(p, p->input.len);
        call_reject(p);
    }
    p->outcome.is_cut_off = p->call.is_open;
}
