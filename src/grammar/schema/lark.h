/* lark.h: a string's grammar in Lark's syntax, as OpenAI's custom tools give it. Any thread.
 *
 * Terminals are read as rules are, so a text matches if any way of cutting it into terminals does.
 * What is malformed or not supported is ERROR_INPUT, with its cause. */
#pragma once
#include "base/error.h"
#include "base/str.h"

/* The rule `name` for the characters, as in a JSON string or, with `is_raw`, as they are, and
 * others whose names begin with it. They compile if lark_check passes. */
MUST_USE error_code lark_write(strbuf *out, const char *name, str source, bool is_raw,
                               error_info *err);

/* These two add their work to `n_steps`. */
MUST_USE error_code lark_check(str source, size_t *n_steps, error_info *err);
/* ERROR_LIMIT once `n_steps` passes `max_steps`. */
MUST_USE error_code lark_match(str source, str text, size_t *n_steps, size_t max_steps,
                               bool *is_match, error_info *err);
