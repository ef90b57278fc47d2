/* reply_check.c: finds the JSON in a reply, and gives it to the validator. */
#include "chat/reply_check.h"

#include "base/json.h"
#include "chat/reply_spec.h"
#include "grammar/schema/schema.h"

enum { MAX_SHOWN_NAME_BYTES = 64, MAX_REASONING_ENDS = 16 };

/* `what` begins the message. */
static error_code check(value schema, str text, const char *what, error_info *err) {
    arena *mem = arena_create();
    value instance = {0};
    error_code code = mem != NULL ? json_parse(mem, text, &instance, err) : error_memory(err);
    const char *fault = "is not whole JSON";
    if (code == ERROR_NONE) {
        code = schema_validate(schema, instance, err);
        fault = code == ERROR_LIMIT ? "cannot be checked against its schema"
                                    : "does not satisfy its schema";
    }
    arena_destroy(mem);
    return code == ERROR_NONE || code == ERROR_MEMORY
               ? code
               : error_wrap(err, ERROR_INTERNAL, "%s %s", what, fault);
}

error_code reply_check_text(value schema, str text, error_info *err) {
    return value_is_set(schema) ? check(schema, text, "the reply", err) : ERROR_NONE;
}

error_code reply_check_call(const chat_turn *turn, str name, str arguments, error_info *err) {
    const reply_spec *spec = turn->spec;
    const value schema = value_get_str(spec->strict_tools, name);
    const int n_shown = (int)size_min(name.len, MAX_SHOWN_NAME_BYTES);
    const size_t n_strict = value_count(spec->strict_tools);
    if (schema.kind == VALUE_UNDEFINED && n_strict > 0 && n_strict == value_count(spec->tools)) {
        return error_set(err, ERROR_INTERNAL, "the model called '%.*s', which is not in 'tools'",
                         n_shown, name.ptr);
    }
    const error_code code =
        value_is_set(schema) ? check(schema, arguments, "the call", err) : ERROR_NONE;
    return code == ERROR_NONE ? code : error_wrap(err, code, "the tool '%.*s'", n_shown, name.ptr);
}

static bool is_json(str text) {
    arena *mem = arena_create();
    error_info ignored;
    const bool parses = mem != NULL && json_parse(mem, text, &(value){0}, &ignored) == ERROR_NONE;
    arena_destroy(mem);
    return parses;
}

/* Where the reasoning stays in the text. It may itself hold the marker that is put after it. */
static str after_reasoning(const reply_spec *spec, str text) {
    const reasoning_syntax *syntax = spec->traits->reasoning;
    if (syntax == NULL || spec->reasoning_format == CHAT_REASONING_SEPARATE) {
        return text;
    }
    const bool is_inline = spec->reasoning_format == CHAT_REASONING_INLINE;
    const str end = str_from(is_inline ? syntax->close : "</think>");
    for (size_t i = 0; i < MAX_REASONING_ENDS && !is_json(text); i++) {
        const size_t found = str_find(text, end, 0);
        if (found == SIZE_MAX) {
            break;
        }
        text = str_slice(text, found + end.len, text.len);
        str_strip_prefix(&text, is_inline ? syntax->gap : "");
        str_strip_prefix(&text, is_inline ? syntax->answer : "");
    }
    return text;
}

/* A continued message is the start of the value, if it could be. */
error_code reply_check_answer(const chat_turn *turn, str text, error_info *err) {
    const reply_spec *spec = turn->spec;
    if (!value_is_set(spec->response_schema)) {
        return ERROR_NONE;
    }
    strbuf whole = {0};
    strbuf_add(&whole, spec->answer_start);
    strbuf_add(&whole, text);
    const bool is_joined = spec->answer_start.len > 0 && is_json(strbuf_str(&whole));
    const error_code code =
        whole.failed
            ? error_memory(err)
            : reply_check_text(spec->response_schema,
                               is_joined ? strbuf_str(&whole) : after_reasoning(spec, text), err);
    strbuf_free(&whole);
    return code;
}
