/* schema.h: JSON Schema to GBNF, as a whole grammar or as rules for a larger one. Any thread.
 * Every function appends to `out`; check `out->failed` once, at the end. */
#pragma once
#include "base/error.h"
#include "base/value.h"

/* {0} is strict JSON, with properties in the schema's order. */
typedef struct {
    /* Fail only when memory runs out: what is malformed, cannot be expressed or is too large
     * becomes a rule that allows more. Otherwise such a schema is an error that says why. */
    bool is_loose;
    bool any_order; /* of an object's properties */
    value root;     /* what `$ref` points into; undefined: the schema itself */
    /* A token literal, or empty. With it, strings are raw text between two of these tokens, keys
     * are bare, and there is no white space. */
    str quote;
    /* Or NULL. It grows by the look-ups made and the bytes written, discarded ones too, so that a
     * caller can bound the work of many schemas together. */
    size_t *effort;
} schema_options;

/* A grammar of its own, strict, whose root is the value. */
MUST_USE error_code schema_write_grammar(strbuf *out, value schema, error_info *err);

/* The rule `name`, for the value without white space around it, and others named `name`-NUMBER.
 * They need the shared rules. */
MUST_USE error_code schema_write_rules(strbuf *out, str name, value schema,
                                       const schema_options *options, error_info *err);
/* Once in each grammar. All are named json-*: json-value, json-object, json-array, json-string,
 * json-number, json-integer, json-boolean, and json-space for optional, bounded white space. */
void schema_write_shared(strbuf *out);

/* What a `$ref` points to inside `root`; undefined if there is nothing. */
value schema_follow(value root, str reference);
