/* pattern.h: a regular expression, as JSON Schema has them, read into a tree. */
#pragma once
#include "base/arena.h"
#include "base/error.h"
#include "sample/grammar/char_set.h"

enum { PATTERN_MAX_BYTES = 64 << 10, PATTERN_MAX_DEPTH = 50 };

typedef enum {
    PATTERN_CHARS,
    PATTERN_SEQUENCE,
    PATTERN_CHOICE,
    PATTERN_REPEAT,
    PATTERN_START, /* anchors are gone once it has been read */
    PATTERN_END,
} pattern_kind;

typedef struct pattern {
    pattern_kind kind;
    const char_range *ranges; /* sorted and apart */
    size_t n_ranges;
    size_t min, max;              /* of a repeat; SIZE_MAX is any number */
    struct pattern *first, *last; /* children */
    struct pattern *next;         /* sibling */
} pattern;

/* The tree matches whole strings: where the expression has no anchor, any text may stand.
 * Look-around, back-references and Unicode properties are ERROR_INPUT. */
MUST_USE error_code pattern_parse(arena *mem, str text, pattern **out, error_info *err);
