/* parse_xml.c: <function=NAME><parameter=KEY>VALUE</parameter>...</function>, to a JSON object.
 *
 * A value is raw text between two newlines, and only the schema gives its type. It ends at a
 * </parameter> that the next tag confirms, so it can hold that tag itself. */
#include "chat/parser_state.h"
#include "chat/tools.h"

#define SPACE " \t\r\n"

enum { MAX_SCALAR_BYTES = 64 };

static const char *const TAGS[] = {"<parameter=", "</function>", NULL};

static bool in_value(chat_parser *p);

static void emit(chat_parser *p, str json) {
    output_emit(p, CHAT_EVENT_CALL_ARGUMENTS, json);
}

static void emit_escaped(chat_parser *p, str text) {
    strbuf_truncate(&p->scratch, 0);
    json_stream_escape(&p->scratch, text);
    emit(p, strbuf_str(&p->scratch));
}

/* Values */

/* Whether a value that begins so can only be a string. */
static bool is_surely_string(const call_state *c) {
    const str text = strbuf_str(&c->member);
    const bool may_be_container = (str_starts_with(text, STR("[")) && (c->types & TYPE_ARRAY)) ||
                                  (str_starts_with(text, STR("{")) && (c->types & TYPE_OBJECT));
    return c->types == TYPE_STRING ||
           ((c->types & TYPE_STRING) && !may_be_container && text.len > MAX_SCALAR_BYTES);
}

/* An array or object that cannot be a string goes through the JSON stream as it comes. */
static bool is_streamed_container(const call_state *c) {
    const str text = strbuf_str(&c->member);
    return c->json.state != JSON_AT_VALUE || c->json.depth > 0 ||
           (!(c->types & TYPE_STRING) && (c->types & (TYPE_ARRAY | TYPE_OBJECT)) &&
            (str_starts_with(text, STR("[")) || str_starts_with(text, STR("{"))));
}

static void stream_container(chat_parser *p, bool is_last) {
    call_state *c = &p->call;
    str rest = strbuf_str(&c->member);
    strbuf_truncate(&p->scratch, 0);
    json_stream_add(&c->json, &rest, is_last, &p->scratch);
    emit(p, strbuf_str(&p->scratch));
    const size_t n_left = c->json.state < JSON_DONE ? rest.len : 0;
    if (n_left > 0) {
        memmove(c->member.ptr, rest.ptr, n_left);
    }
    strbuf_truncate(&c->member, n_left);
}

static void add_to_value(chat_parser *p, str text) {
    call_state *c = &p->call;
    strbuf_add(&c->member, text);
    if (!c->is_string_open && is_streamed_container(c)) {
        stream_container(p, false);
        return;
    }
    if (!c->is_string_open && is_surely_string(c)) {
        emit(p, STR("\""));
        c->is_string_open = true;
    }
    if (c->is_string_open) {
        emit_escaped(p, strbuf_str(&c->member));
        strbuf_truncate(&c->member, 0);
    }
}

/* Emits the whole value as JSON, if it reads as one of its types other than a string. */
static bool emit_typed(chat_parser *p) {
    call_state *c = &p->call;
    const str text = strbuf_str(&c->member);
    str rest = str_trim(text);
    const bool may_be_string = (c->types & TYPE_STRING) != 0;
    if (may_be_string && rest.len != text.len) {
        return false;
    }
    /* What may be a string is taken for an array or object only if it is strict JSON. */
    const bool is_strict = may_be_string && rest.len > 0 && strchr("[{", rest.ptr[0]) != NULL;
    strbuf_truncate(&p->scratch, 0);
    if (is_strict) {
        strbuf_add(&p->scratch, rest);
    } else {
        json_stream_add(&c->json, &rest, true, &p->scratch);
        if (rest.len > 0 || !json_stream_is_whole(&c->json)) {
            return false;
        }
        json_stream_close(&c->json, &p->scratch);
    }
    value v = {0};
    error_info ignored;
    p->scratch.failed |= json_parse(p->mem, strbuf_str(&p->scratch), &v, &ignored) == ERROR_MEMORY;
    const unsigned type = tools_value_type(v) & ~(unsigned)TYPE_STRING;
    const bool fits = may_be_string ? (type & c->types) != 0 : type != 0;
    emit(p, fits ? strbuf_str(&p->scratch) : STR(""));
    return fits;
}

/* False if the value cannot be made valid. */
static bool end_value(chat_parser *p) {
    call_state *c = &p->call;
    if (!c->is_string_open && is_streamed_container(c)) {
        stream_container(p, true);
        return c->json.state == JSON_DONE;
    }
    if (!c->is_string_open && emit_typed(p)) {
        return true;
    }
    emit(p, c->is_string_open ? STR("") : STR("\""));
    emit_escaped(p, strbuf_str(&c->member));
    emit(p, STR("\""));
    return true;
}

/* Tags */

static bool end_function(chat_parser *p) {
    emit(p, STR("}"));
    call_end(p);
    p->step = call_after;
    return true;
}

static bool before_value(chat_parser *p) {
    if (input_match(p, (const char *const[]){"\n", NULL}) == MATCH_WAIT) {
        return false;
    }
    p->step = in_value;
    return true;
}

static bool in_key(chat_parser *p) {
    call_state *c = &p->call;
    const int found = call_read_name(p, (const char *const[]){">", NULL}, &c->key);
    if (found < 0) {
        return found == MATCH_NONE && call_abandon(p);
    }
    input_take(p, 1);
    const str key = strbuf_str(&c->key);
    emit(p, c->n_parameters++ > 0 ? STR(", \"") : STR("\""));
    emit_escaped(p, key);
    emit(p, STR("\": "));
    c->types = tools_parameter_types(value_get_str(p->plan->tools, strbuf_str(&c->name)), key);
    c->is_string_open = false;
    strbuf_truncate(&c->member, 0);
    json_stream_reset(&c->json);
    p->step = before_value;
    return true;
}

static bool follow_tag(chat_parser *p, int tag) {
    strbuf_truncate(&p->call.key, 0);
    p->step = in_key;
    return tag == 0 || end_function(p);
}

static bool after_closing_tag(chat_parser *p) {
    const str rest = p->input;
    input_skip(p, SPACE);
    strbuf_add(&p->call.ending, str_slice(rest, 0, rest.len - p->input.len));
    const bool is_at_end = p->input.len == 0 && p->is_last;
    const int tag = is_at_end ? 1 : input_match(p, TAGS);
    if (tag == MATCH_WAIT) {
        return false;
    }
    if (tag >= 0) {
        return end_value(p) ? follow_tag(p, tag) : call_abandon(p);
    }
    /* Its last newline may be the one before the real closing tag. */
    str ending = strbuf_str(&p->call.ending);
    const int closing = input_match(p, (const char *const[]){"</parameter>", NULL});
    if (closing == MATCH_WAIT) {
        return false;
    }
    str_strip_suffix(&ending, closing == 0 ? "\n" : "");
    const bool had_newline = ending.len < p->call.ending.len;
    add_to_value(p, ending);
    strbuf_truncate(&p->call.ending, 0);
    strbuf_printf(&p->call.ending, "%s</parameter>", had_newline ? "\n" : "");
    p->step = closing == 0 ? after_closing_tag : in_value;
    return true;
}

static bool in_value(chat_parser *p) {
    static const char *const ends[] = {"\n</parameter>", "</parameter>", NULL};
    str before = {0};
    const int found = input_scan(p, ends, &before);
    add_to_value(p, before);
    if (found == MATCH_WAIT) {
        return false;
    }
    if (p->call.json.state == JSON_IN_STRING) {
        add_to_value(p, input_take(p, strlen(ends[found])));
        return true;
    }
    strbuf_truncate(&p->call.ending, 0);
    strbuf_add(&p->call.ending, input_take(p, strlen(ends[found])));
    p->step = after_closing_tag;
    return true;
}

static bool before_parameters(chat_parser *p) {
    const int tag = input_skip(p, SPACE) ? input_match(p, TAGS) : MATCH_WAIT;
    if (tag < 0) {
        return tag == MATCH_NONE && call_abandon(p);
    }
    return follow_tag(p, tag);
}

bool xml_function(chat_parser *p) {
    const int found = call_read_name(p, (const char *const[]){">", NULL}, &p->call.name);
    if (found == MATCH_WAIT) {
        return false;
    }
    if (found == MATCH_NONE || (!p->call.is_wrapped && !call_is_known(p))) {
        return call_reject(p);
    }
    input_take(p, 1);
    call_begin(p);
    emit(p, STR("{"));
    p->step = before_parameters;
    return true;
}
