/* markdown_code.h: whether a reply is inside inline code or a fenced block, byte by byte. The
 * grammar's triggers and the chat parser share it, so that they agree on what is quoted.
 *
 * It reads Markdown as models write it: a fence may open in mid-line or be indented, text may
 * follow the closing one at once, and a fence with a language, inside another, nests. */
#pragma once
#include "base/str.h"

typedef enum { MARKDOWN_PROSE, MARKDOWN_INLINE, MARKDOWN_FENCE } markdown_place;

/* Starts as {0}, and may be copied. */
typedef struct {
    markdown_place place;
    char delimiter; /* '`' or '~' */
    size_t n_delimiters;
    size_t n_nested;
    bool is_on_first_line;
    bool spans_lines; /* set it to let this inline code go on past its line */

    char last;    /* byte */
    size_t n_run; /* delimiters, whose meaning the next byte decides */
    bool is_mid_line;
} markdown_code;

void markdown_code_add(markdown_code *code, str text);
/* The place of `next`, if it comes now. */
markdown_place markdown_code_peek(markdown_code code, char next);
