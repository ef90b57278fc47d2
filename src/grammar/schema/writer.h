/* writer.h: what the parts of the schema's translation share.
 *
 * A value must satisfy a conjunction of schemas: its own, and what `$ref`, `allOf` and one branch
 * of each `anyOf` add. Each distinct conjunction gets one rule, which is how recursion ends. */
#pragma once
#include "grammar/gbnf_write.h"
#include "grammar/schema/schema.h"
#include "grammar/schema/validator.h"

enum { SCHEMA_MAX_PARTS = 64 };

typedef struct {
    value parts[SCHEMA_MAX_PARTS]; /* objects, each once */
    size_t count;
    bool is_false; /* nothing satisfies it */
} conjunction;

/* How a string is written, in the rule that is being written. */
typedef enum {
    SPELLING_JSON,
    SPELLING_QUOTED, /* raw, between two tokens */
    SPELLING_KEY,    /* the bare key that goes with that */
    SPELLING_LINES,  /* raw, on lines of its own */
} string_spelling;

typedef struct {
    schema_options options;
    str name;
    arena *mem;
    strbuf *out;  /* whole rules */
    strbuf *body; /* the right side of the rule that is being written */
    size_t n_rules;
    value rules;   /* their names, by the addresses of their conjunction's parts */
    value pending; /* for each rule still to be written: its name, then its parts */
    size_t max_bytes;
    size_t n_steps;
    const char *space, *comma, *colon; /* as GBNF */
    string_spelling spelling;
    bool has_free_text; /* SPELLING_LINES: the value may be any text */
    value key_part;     /* a schema that marks a conjunction as that of a key */
    validator checker;
    error_info *err;
} schema_writer;

/* Counts work, and fails once there has been too much of it or of text. */
MUST_USE error_code schema_spend(schema_writer *w, size_t n_steps);
/* The text that one exact form may take. Past it a looser form is written, and the check of the
 * finished value does the rest, so that exactness never makes a schema too large. */
size_t schema_spare_bytes(const schema_writer *w);
/* An undefined schema adds nothing. */
MUST_USE error_code conjunction_add(schema_writer *w, conjunction *c, value schema);
/* The first part's value for `keyword`, or undefined. */
value conjunction_get(const conjunction *c, const char *keyword);
/* The tightest of the parts' counts; 0 and SIZE_MAX where they give none. */
MUST_USE error_code conjunction_counts(schema_writer *w, const conjunction *c, const char *min_key,
                                       const char *max_key, size_t *min, size_t *max);
/* Whether `v` satisfies the parts. `source` is an `enum` that it is known to be in, or undefined.
 */
MUST_USE error_code conjunction_allows(schema_writer *w, const conjunction *c, value source,
                                       value v, bool *is_allowed);
MUST_USE error_code schema_matches(schema_writer *w, str source, str text, bool *is_found);
/* Lists the conjunction's values, each once, if there are at most `max`. Otherwise undefined. */
MUST_USE error_code schema_list_values(schema_writer *w, conjunction *c, size_t max, value *out);
/* The name of the conjunction's rule, which is written later if it is new. */
MUST_USE error_code schema_rule_for(schema_writer *w, const conjunction *c, const char **name);
/* For a rule that the caller writes to `out`. */
const char *schema_new_name(schema_writer *w);

/* Each of these appends to `body` a sequence that matches the conjunction's values of one type. */
MUST_USE error_code schema_write_object(schema_writer *w, const conjunction *c);
MUST_USE error_code schema_write_array(schema_writer *w, const conjunction *c);
MUST_USE error_code schema_write_string(schema_writer *w, const conjunction *c);
MUST_USE error_code schema_write_number(schema_writer *w, const conjunction *c, bool is_integer);
/* Appends to `body` a choice of the values in `list`. */
void schema_write_constants(schema_writer *w, value list);
/* A sequence for one value, and for a key with its colon. */
void schema_write_constant(schema_writer *w, strbuf *to, value constant);
void schema_write_key(schema_writer *w, strbuf *to, str key);

/* The strings that the conjunction's first pattern matches, if they are few. Otherwise undefined.
 */
MUST_USE error_code schema_list_strings(schema_writer *w, const conjunction *c, value *out);
/* The integers within the conjunction's bounds, both included. */
void schema_integer_range(const conjunction *c, fixed *low, fixed *high);

/* The schemas that the value must not satisfy. */
MUST_USE error_code negation_list(schema_writer *w, const conjunction *c, value *out);
/* The keyword's value, if it is all that one of those says of values of `type`. */
value negation_sole(value schema, unsigned type, const char *keyword);
/* The types that they rule out wholly, and the values of `types` that they rule out by name. */
MUST_USE error_code negation_types(schema_writer *w, const conjunction *c, unsigned *types);
MUST_USE error_code negation_excluded(schema_writer *w, const conjunction *c, unsigned types,
                                      value *out);
