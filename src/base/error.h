/* error.h: how fallible functions report. The message names the offending value. */
#pragma once
#include "base/common.h"

typedef enum {
    ERROR_NONE,
    ERROR_INPUT,       /* a malformed file, flag or request */
    ERROR_LIMIT,       /* well formed, but too large */
    ERROR_UNSUPPORTED, /* well formed, but not something that we run */
    ERROR_NOT_FOUND,
    ERROR_MEMORY,
    ERROR_IO,
    ERROR_INTERNAL,
} error_code;

typedef struct {
    char message[512];
} error_info;

/* Fills `err` and yields `code`. A macro, so that static analysis sees the code. */
#define error_set(err, code, ...) (error_format((err), __VA_ARGS__), (code))
#define error_memory(err) error_set((err), ERROR_MEMORY, "out of memory")
/* Puts "<context>: " before the message that `err` holds, and yields `code`. */
#define error_wrap(err, code, ...) (error_prefix((err), __VA_ARGS__), (code))

void error_format(error_info *err, const char *format, ...) PRINTF_LIKE(2);
void error_prefix(error_info *err, const char *format, ...) PRINTF_LIKE(2);

/* Returns a callee's failure. Only for functions that hold nothing to release. */
#define TRY(call)                                                                                  \
    do {                                                                                           \
        const error_code try_code = (call);                                                        \
        if (try_code != ERROR_NONE) {                                                              \
            return try_code;                                                                       \
        }                                                                                          \
    } while (0)
