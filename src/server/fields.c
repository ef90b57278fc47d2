/* fields.c: typed access to the fields of a request, and object literals for a response. */
#include "server/fields.h"

#include <inttypes.h>
#include <math.h>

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
