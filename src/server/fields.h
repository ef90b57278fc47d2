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
MUST_USE error_code field_required_text(value object, const char *name, str *out, error_info *err);

typedef struct {
    const char *word; /* NULL ends a list of them */
    int meaning;
} field_choice;

MUST_USE error_code field_one_of(value object, const char *name, const field_choice *choices,
                                 int *out, error_info *err);

typedef error_code field_reader(void *context, value item, error_info *err);
/* Calls `read` on each object of a list. An error says which one it came from. */
MUST_USE error_code field_each(value object, const char *name, field_reader *read, void *context,
                               error_info *err);

#define field_not_object(err, got)                                                                 \
    error_set((err), ERROR_INPUT, "expected an object, not %s", value_kind_name(got))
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

/* These give strings in `mem`. Any failure shows in `arena_failed`. */
value fields_keep(arena *mem, strbuf *text); /* and frees `text` */
value fields_json(arena *mem, value v);
value fields_join(arena *mem, value strings, str separator);

static inline value fields_count(uint64_t n) {
    return value_int((int64_t)n);
}

static inline value fields_if(bool condition, value item) {
    return condition ? item : (value){.kind = VALUE_UNDEFINED};
}

/* The object that `text` spells, or an empty one. */
value fields_parse_object(arena *mem, str text);
