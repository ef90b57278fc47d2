/* fields.h: reading and building JSON objects.
 *
 * A reader leaves `out` alone when the field is absent or null. Any other value of the wrong type,
 * or out of range, is an error that names the field. */
#pragma once
#include "base/error.h"
#include "base/value.h"

MUST_USE error_code field_bool(value object, const char *name, bool *out, error_info *err);
/* A float with no fraction counts, since some languages have no other numbers. */
MUST_USE error_code field_int(value object, const char *name, int64_t min, int64_t max,
                              int64_t *out, error_info *err);
MUST_USE error_code field_float(value object, const char *name, double min, double max, double *out,
                                error_info *err);
MUST_USE error_code field_text(value object, const char *name, str *out, error_info *err);
MUST_USE error_code field_list(value object, const char *name, value *out, error_info *err);
MUST_USE error_code field_dict(value object, const char *name, value *out, error_info *err);
/* Fails if the field is absent or null. */
MUST_USE error_code field_require(value object, const char *name, error_info *err);

/* The error for `got`, a value that is not `wanted` ("a string"). */
#define field_mismatch(err, name, wanted, got)                                                     \
    error_set((err), ERROR_INPUT, "'%s' must be %s, not %s", (name), (wanted), value_kind_name(got))

typedef struct {
    const char *name;
    value item; /* an undefined one is not written */
} field;

/* OBJECT(mem, {"a", value_int(1)}, {"b", value_null()}) */
#define OBJECT(mem, ...)                                                                           \
    fields_object((mem), (const field[]){__VA_ARGS__}, COUNT_OF(((const field[]){__VA_ARGS__})))
value fields_object(arena *mem, const field *fields, size_t n_fields);
value fields_list_of(arena *mem, value item);

static inline value fields_count(uint64_t n) {
    return value_int((int64_t)n);
}

static inline value fields_if(bool condition, value item) {
    return condition ? item : (value){.kind = VALUE_UNDEFINED};
}
