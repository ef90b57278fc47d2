/* raw_input.h: a custom tool's raw text, out of arguments of the form {"input": "TEXT"}, while
 * they grow. */
#pragma once
#include "base/value.h"

/* Starts as {0}. */
typedef struct {
    size_t n_read;   /* bytes of the arguments */
    size_t n_quotes; /* among them, but for escaped ones */
} raw_input;

/* The text that `arguments` has gained since the last read, as a string in `mem`. */
value raw_input_read(raw_input *input, arena *mem, str arguments);
