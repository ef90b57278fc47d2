/* jinja.h: the Jinja language, as transformers configures it for chat templates.
 * A program is immutable, so any number of threads may render with it. */
#pragma once
#include "base/error.h"
#include "base/value.h"

typedef struct jinja_program jinja_program;

typedef struct {
    uint64_t n_steps; /* a step is about one operator, loop pass or visited item */
    size_t memory_bytes;
    size_t string_bytes; /* the output is a string too */
} jinja_limits;

#define JINJA_DEFAULT_LIMITS ((jinja_limits){1000000000, (size_t)1 << 30, (size_t)64 << 20})

/* The program lives in `mem`, and keeps nothing of `source`. Errors give the line. */
MUST_USE error_code jinja_compile(arena *mem, str source, const jinja_program **out,
                                  error_info *err);

/* Each string in the dict `variables` has a single `origin`, and no `origins`. Lists there may be
 * sliced and pushed to, so they must serve this rendering only. The result is a string in `mem`,
 * with `origins` and a NUL byte after it. `unix_seconds` is the time that strftime_now shows. */
MUST_USE error_code jinja_render(const jinja_program *program, value variables, jinja_limits limits,
                                 int64_t unix_seconds, arena *mem, value *out, error_info *err);
