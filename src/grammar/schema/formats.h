/* formats.h: the values of `format` that are enforced, each as a pattern. */
#pragma once
#include "base/value.h"

typedef struct {
    const char *name;
    const char *written;  /* what a grammar allows: the spellings that every reader takes */
    const char *accepted; /* what a check allows, if that is more; or NULL */
} string_format;

/* NULL for any other value, which is then only an annotation. */
const string_format *format_find(value name);
