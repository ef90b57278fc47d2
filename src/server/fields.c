/* fields.c: typed access to the fields of a request, and object literals for a response. */
#include "server/fields.h"

#include <inttypes.h>
#include <math.h>

#include "base/json.h"

static error_code read_kind(value object, const char *name, value_kind kind, value *out,
                            error_info *err) {
    const value v = value_get(object, name);
    if (v.kind == kind) {
        *out = v;
    } else if (value_is_set(v)) {
        return field_mismatch(err, name, value_kind_name((value){.kind = kind}), v);
    }
    return ERROR_NONE;
}

error_code field_bool(value object, const char *name, bool *out, error_info *err) {
    value v = value_bool(*out);
    TRY(read_kind(object, name, VALUE_BOOL, &v, err));
    *out = v.boolean;
    return ERROR_NONE;
}

error_code field_text(value object, const char *name, str *out, error_info *err) {
    value v = value_str(*out);
    TRY(read_kind(object, name, VALUE_STRING, &v, err));
    *out = v.string;
    return ERROR_NONE;
}

error_code field_list(value object, const char *name, value *out, error_info *err) {
    return read_kind(object, name, VALUE_LIST, out, err);
}

error_code field_dict(value object, const char *name, value *out, error_info *err) {
    return read_kind(object, name, VALUE_DICT, out, err);
}

error_code field_int(value object, const char *name, int64_t min, int64_t max, int64_t *out,
                     error_info *err) {
    value v = value_get(object, name);
    if (!value_is_set(v)) {
        return ERROR_NONE;
    }
    double number = 0;
    if (!value_to_double(v, &number)) {
        return field_mismatch(err, name, "an integer", v);
    }
    if (v.kind == VALUE_FLOAT && number == trunc(number) && fabs(number) < 0x1p63) {
        v = value_int((int64_t)number);
    }
    if (v.kind != VALUE_INT || v.integer < min || v.integer > max) {
        return error_set(err, ERROR_INPUT,
                         "'%s' must be an integer from %" PRId64 " to %" PRId64 ", not %.17g", name,
                         min, max, number);
    }
    *out = v.integer;
    return ERROR_NONE;
}

error_code field_float(value object, const char *name, double min, double max, double *out,
                       error_info *err) {
    const value v = value_get(object, name);
    if (!value_is_set(v)) {
        return ERROR_NONE;
    }
    double number = 0;
    if (!value_to_double(v, &number)) {
        return field_mismatch(err, name, "a number", v);
    }
    if (!(number >= min && number <= max)) {
        return error_set(err, ERROR_INPUT, "'%s' must be from %g to %g, not %g", name, min, max,
                         number);
    }
    *out = number;
    return ERROR_NONE;
}

error_code field_require(value object, const char *name, error_info *err) {
    if (!value_is_set(value_get(object, name))) {
        return error_set(err, ERROR_INPUT, "'%s' is required", name);
    }
    return ERROR_NONE;
}

error_code field_required_text(value object, const char *name, str *out, error_info *err) {
    TRY(field_require(object, name, err));
    return field_text(object, name, out, err);
}

error_code field_one_of(value object, const char *name, const field_choice *choices, int *out,
                        error_info *err) {
    const value v = value_get(object, name);
    if (!value_is_set(v)) {
        return ERROR_NONE;
    }
    for (const field_choice *choice = choices; choice->word != NULL; choice++) {
        if (value_is_text(v, choice->word)) {
            *out = choice->meaning;
            return ERROR_NONE;
        }
    }
    strbuf words = {0};
    for (const field_choice *choice = choices; choice->word != NULL; choice++) {
        const char *before = choice == choices ? "" : choice[1].word == NULL ? " or " : ", ";
        strbuf_printf(&words, "%s\"%s\"", before, choice->word);
    }
    error_format(err, "'%s' must be %s", name, strbuf_str(&words).ptr);
    strbuf_free(&words);
    return ERROR_INPUT;
}

error_code field_each(value object, const char *name, field_reader *read, void *context,
                      error_info *err) {
    value list = {0};
    TRY(field_list(object, name, &list, err));
    for (size_t i = 0; i < value_count(list); i++) {
        const value item = value_at(list, i);
        const error_code code =
            item.kind == VALUE_DICT ? read(context, item, err) : field_not_object(err, item);
        if (code != ERROR_NONE) {
            return error_wrap(err, code, "%s[%zu]", name, i);
        }
    }
    return ERROR_NONE;
}

value fields_object(arena *mem, const field *fields, size_t n_fields) {
    const value object = value_dict_create(mem);
    for (size_t i = 0; i < n_fields; i++) {
        value_set(mem, object, fields[i].name, fields[i].item);
    }
    return object;
}

value fields_list_of(arena *mem, value item) {
    const value list = value_list_create(mem);
    value_push(mem, list, item);
    return list;
}

value fields_keep(arena *mem, strbuf *text) {
    /* To ask for what no arena can give marks this one as failed. */
    const bool is_whole = !text->failed || arena_alloc(mem, SIZE_MAX, 2) != NULL;
    const value copy = fields_if(is_whole, value_str_copy(mem, strbuf_str(text)));
    strbuf_free(text);
    return copy;
}

value fields_json(arena *mem, value v) {
    strbuf text = {0};
    json_write(&text, v);
    return fields_keep(mem, &text);
}

value fields_join(arena *mem, value strings, str separator) {
    if (value_count(strings) == 1) {
        return value_at(strings, 0);
    }
    strbuf text = {0};
    for (size_t i = 0; i < value_count(strings); i++) {
        strbuf_add(&text, i > 0 ? separator : STR(""));
        strbuf_add(&text, value_at(strings, i).string);
    }
    return fields_keep(mem, &text);
}

value fields_parse_object(arena *mem, str text) {
    value object = {0};
    error_info ignored;
    const bool is_whole = json_parse(mem, text, &object, &ignored) == ERROR_NONE;
    return is_whole && object.kind == VALUE_DICT ? object : value_dict_create(mem);
}
