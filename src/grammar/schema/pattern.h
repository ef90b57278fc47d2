/* pattern.h: a regular expression, as JSON Schema has them, read into a tree. */
#pragma once
#include "base/arena.h"
#include "base/error.h"
#include "grammar/char_set.h"

enum { PATTERN_MAX_BYTES = 64 << 10, PATTERN_MAX_DEPTH = 50 };

typedef enum {
    PATTERN_CHARS,
    PATTERN_SEQUENCE,
    PATTERN_CHOICE,
    PATTERN_REPEAT,
    PATTERN_START, /* these six read no character */
    PATTERN_END,
    PATTERN_AHEAD,
    PATTERN_NOT_AHEAD,
    PATTERN_BOUNDARY, /* their ranges are the characters of words */
    PATTERN_NOT_BOUNDARY,
} pattern_kind;

/* What a pattern can know of the text before a place. */
typedef enum { PATTERN_AT_START, PATTERN_AFTER_WORD, PATTERN_AFTER_OTHER } pattern_context;

typedef struct pattern {
    pattern_kind kind;
    const char_range *ranges; /* sorted and apart */
    size_t n_ranges;
    size_t min, max;              /* of a repeat; SIZE_MAX is any number */
    struct pattern *first, *last; /* children */
    struct pattern *next;         /* sibling */
} pattern;

/* The expression as it is written. Look-behind, back-references, flags other than `i` and `s`, and
 * Unicode properties other than general categories are ERROR_INPUT. */
MUST_USE error_code pattern_read(arena *mem, str text, pattern **out, error_info *err);
/* As a tree that matches whole strings, and has only nodes that read: where the expression has no
 * anchor, any text may stand. Look-ahead, word boundaries and inner anchors are ERROR_INPUT too. */
MUST_USE error_code pattern_read_plain(arena *mem, str text, pattern **out, error_info *err);
/* The same for one of Lark's terminals, which has no anchors and no text around it, and whose dot
 * is any character but a line feed. */
MUST_USE error_code pattern_read_terminal(arena *mem, str text, pattern **out, error_info *err);
/* Roughly how much work reading takes. */
size_t pattern_read_steps(str text);
/* Matches where `text` stands; with `is_whole`, only if that is all. Check `arena_failed`. */
pattern *pattern_of_text(arena *mem, str text, bool is_whole);
bool pattern_has_char(const pattern *chars, uint32_t point);
pattern_context pattern_after(uint32_t point);
