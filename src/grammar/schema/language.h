/* language.h: the strings that meet several conditions at once, as the rules of an automaton. */
#pragma once
#include "grammar/schema/pattern.h"
#include "grammar/schema/writer.h"

typedef struct {
    const pattern *tree; /* from pattern_read */
    bool is_negated;
} string_condition;

typedef struct {
    const string_condition *conditions;
    size_t n_conditions;
    size_t min, max; /* characters */
} string_language;

typedef enum { LANGUAGE_WRITTEN, LANGUAGE_EMPTY, LANGUAGE_TOO_LARGE } language_outcome;

/* Gives the rule for the characters, without quotes, in the writer's spelling. A least length that
 * would make it too large is left out. */
MUST_USE error_code language_write(schema_writer *w, const string_language *language,
                                   const char **rule, language_outcome *outcome);
