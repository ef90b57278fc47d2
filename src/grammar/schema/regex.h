/* regex.h: searches a finished string for a pattern, within a budget of steps.
 *
 * What pattern.h can read is matched from that tree, so the result agrees with the grammar's.
 * PCRE2 takes the rest. */
#pragma once
#include "base/error.h"
#include "base/value.h"

/* Starts as {0} with `mem` and `max_steps`. Each pattern is compiled once, into `mem`. */
typedef struct {
    arena *mem;
    size_t n_steps, max_steps;
    value compiled;
} regex_context;

/* ERROR_INPUT for a malformed pattern, and ERROR_LIMIT once the steps are spent. */
MUST_USE error_code regex_compile(regex_context *context, str source, error_info *err);
MUST_USE error_code regex_search(regex_context *context, str source, str text, bool *is_found,
                                 error_info *err);
