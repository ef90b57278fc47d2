/* raw_value.c: a value streams as soon as its type is certain. */
#include "chat/parse/raw_value.h"

#include "chat/parse/call.h"
#include "chat/parse/output.h"
#include "chat/tools.h"

enum { MAX_SCALAR_BYTES = 64 };

static void emit(chat_parser *p, str json) {
    output_emit(p, CHAT_EVENT_CALL_ARGUMENTS, json);
}

static void emit_escaped(chat_parser *p, str text) {
    strbuf_truncate(&p->scratch, 0);
    json_stream_escape(&p->scratch, text);
    emit(p, strbuf_str(&p->scratch));
}

void raw_value_begin_call(chat_parser *p) {
    call_begin(p);
    emit(p, STR("{"));
    p->call.given = value_dict_create(p->mem);
}

void raw_value_end_call(chat_parser *p) {
    emit(p, STR("}"));
    call_end(p);
}

void raw_value_begin(chat_parser *p) {
    call_state *c = &p->call;
    const str key = strbuf_str(&c->key);
    emit(p, c->n_parameters++ > 0 ? STR(", \"") : STR("\""));
    emit_escaped(p, key);
    emit(p, STR("\": "));
    const value root = value_get_str(p->spec->tools, strbuf_str(&c->name));
    const value schema = value_get_str(value_get(tools_resolve(root, root), "properties"), key);
    c->types = tools_parameter_types(root, key);
    c->has_choices = value_count(value_get(tools_resolve(schema, root), "enum")) > 0;
    value_set_key(p->mem, c->given, value_str_copy(p->mem, key), value_null());
    c->is_string_open = false;
    c->n_open_tags = 0;
    c->code = (markdown_code){0};
    strbuf_truncate(&c->member, 0);
    json_stream_reset(&c->json);
}

bool raw_value_may_follow(const chat_parser *p, str key) {
    const value root = value_get_str(p->spec->tools, strbuf_str(&p->call.name));
    const value declared = value_get(tools_resolve(root, root), "properties");
    return !(p->call.types & TYPE_STRING) ||
           (value_is_set(value_get_str(declared, key)) &&
            value_get_str(p->call.given, key).kind == VALUE_UNDEFINED);
}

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

void raw_value_add(chat_parser *p, str text) {
    call_state *c = &p->call;
    strbuf_add(&c->member, text);
    markdown_code_add(&c->code, text);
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
    spelling_restore(&p->scratch, 0);
    value v = {0};
    error_info ignored;
    p->scratch.failed |= json_parse(p->mem, strbuf_str(&p->scratch), &v, &ignored) == ERROR_MEMORY;
    const unsigned type = tools_value_type(v) & ~(unsigned)TYPE_STRING;
    const bool fits = may_be_string ? (type & c->types) != 0 : type != 0;
    emit(p, fits ? strbuf_str(&p->scratch) : STR(""));
    return fits;
}

bool raw_value_end(chat_parser *p) {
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
