/* schema.h: JSON Schema to GBNF, as a whole grammar or as rules for a larger one, and the check of
 * a finished value, for what a grammar cannot hold. Any thread.
 * A string may also have `x-lark`: a grammar in Lark's syntax that all of it must match.
 * Every writer appends to `out`; check `out->failed` once, at the end. */
#pragma once
#include "base/error.h"
#include "base/value.h"

/* {0} is strict JSON, with properties in the schema's order. */
typedef struct {
    /* Fail only when memory runs out: what is malformed, cannot be expressed or is too large
     * becomes a rule that allows more. Otherwise a schema that is malformed, too large or
     * satisfied by nothing is an error that says why, and more is enforced. */
    bool is_loose;
    bool any_order; /* of an object's properties */
    value root; /* what `$ref` points into; undefined: the schema itself. Whoever gives one checks
                   its form. */
    /* A token literal, or empty. With it, strings are raw text between two of these tokens, and
     * keys are bare. */
    str quote;
    const char *free_quoted; /* what any string is between them; NULL: any other tokens */
    bool may_lack_quote;     /* the closing one, of a string that may be any */
    /* A rule for any text, or NULL. With it, the value stands on lines of its own: a line break
     * follows it, and if it is a string, it has no quotes or escapes. The rule for a value that
     * nothing satisfies then matches nothing, and is no error. */
    const char *free_lines;
    bool is_inline;       /* it is spelled so, but no line break follows */
    const char *not_text; /* or NULL: a pattern of the lines that are read as another type */
    str text_end;         /* what a raw string, of either kind, cannot hold */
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

/* ERROR_INPUT, with the keyword and its place, if one has a value of the wrong type, a pattern is
 * malformed, or a reference leads nowhere. `effort` grows by the steps taken. */
MUST_USE error_code schema_check_form(value schema, size_t *effort, error_info *err);
/* ERROR_INPUT, with the keyword and the place, if `instance` does not satisfy the schema.
 * ERROR_LIMIT if finding out takes too many steps. */
MUST_USE error_code schema_validate(value schema, value instance, error_info *err);

enum { SCHEMA_MAX_NAMED = 128 }; /* of the definitions that are searched for an anchor or `$id` */

/* What a `$ref` points to inside `root`; undefined if there is nothing. */
value schema_follow(value root, str reference);
/* Roughly how many look-ups that takes. */
size_t schema_follow_steps(str reference);
