/* validator.h: tests a value against a schema: draft 2020-12, with the spellings of drafts 4 to 7.
 * A keyword of the wrong type says nothing. */
#pragma once
#include "grammar/schema/compare.h"
#include "grammar/schema/regex.h"

enum { SCHEMA_MAX_CHECK_STEPS = 1 << 24, SCHEMA_SHOWN_BYTES = 100 };

/* A number is an integer or a fraction. */
enum {
    TYPE_OBJECT = 1,
    TYPE_ARRAY = 2,
    TYPE_STRING = 4,
    TYPE_INTEGER = 8,
    TYPE_FRACTION = 16,
    TYPE_BOOLEAN = 32,
    TYPE_NULL = 64,
    TYPE_ANY = 127,
};

/* Starts as {0} with `work`, `root` and `err`. */
typedef struct {
    regex_context work; /* its memory and its steps are the validator's too */
    value root;
    bool takes_nullable; /* OpenAPI's */
    value known_enum;    /* a list that the value is known to be in */
    error_info *err;

    error_code code; /* why there is no verdict */
    value verdicts;  /* by the addresses of a reference's target and of a value */
    size_t depth;
    bool explains; /* a failure goes into `err` */
    size_t reach;  /* of the last failure: higher if the value was nearer to passing */
} validator;

/* Leaves out the schema's own `$ref`, `allOf`, `anyOf` and `oneOf`, which the caller has taken
 * apart. ERROR_LIMIT once the steps are spent. */
MUST_USE error_code validator_test_part(validator *v, value schema, value instance, bool *is_valid);

/* The TYPE_ bits of a value, and of a type's name or a list of them; 0 for anything else. */
unsigned schema_type_of(value v);
unsigned schema_named_types(value names);

/* For messages. A key is a string or an index, and long texts are cut. */
void schema_add_to_pointer(strbuf *pointer, value key);
const char *schema_show_pointer(strbuf *pointer);
const char *schema_show(value v, char out[SCHEMA_SHOWN_BYTES]);
