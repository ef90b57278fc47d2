/* error.c: error messages and failed assertions. */
#include "base/error.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

void assert_failed(const char *condition, const char *file, int line) {
    fprintf(stderr, "lockstep: internal error at %s:%d: %s\n", file, line, condition);
    abort();
}

void error_format(error_info *err, const char *format, ...) {
    error_info fresh; /* an argument may be the old message */
    va_list args;
    va_start(args, format);
    vsnprintf(fresh.message, sizeof fresh.message, format, args);
    va_end(args);
    *err = fresh;
}

void error_prefix(error_info *err, const char *format, ...) {
    char context[sizeof err->message / 2]; /* a long path must leave room for the cause */
    va_list args;
    va_start(args, format);
    vsnprintf(context, sizeof context, format, args);
    va_end(args);
    error_format(err, "%s: %s", context, err->message);
}
