/* markdown_code.h: whether a reply is inside code or a quotation, byte by byte. The
 * grammar's triggers and the chat parser share it, so that they agree on what is quoted.
 *
 * It reads Markdown as models write it: a fence may open in mid-line or be indented, text may
 * follow the closing one at once, and a fence with a language, inside another, nests. */
#pragma once
#include "base/str.h"

typedef enum {
    MARKDOWN_PROSE,
    MARKDOWN_INLINE,
    MARKDOWN_FENCE,
    MARKDOWN_HTML /* <pre> or <code> */,
    MARKDOWN_INDENTED
} markdown_place;

/* Starts as {0}, and may be copied. */
typedef struct {
    markdown_place place; /* never MARKDOWN_INDENTED, in which a fence may open */
    char delimiter;       /* '`' or '~'; in HTML, the tag's first letter */
    size_t opening_column;
    size_t n_delimiters;
    size_t n_nested;
    bool is_on_first_line;
    bool spans_lines; /* set it to let this inline or indented code go on past its line */

    char last;    /* byte */
    size_t n_run; /* delimiters, whose meaning the next byte decides */
    bool is_mid_line;
    char recent[8]; /* bytes, which end with `last` */
    size_t column;
    size_t indent; /* of this line */

    bool has_text; /* on this line */
    bool is_after_blank_line;
    bool is_indented;
    bool is_block_quote;
    bool was_quoting;         /* before `last` */
    bool is_in_quoted_header; /* from a quoted "<|" to a double quote or the line's end */
} markdown_code;

/* Whether it is between backticks or tildes. */
static inline bool markdown_is_code(markdown_place place) {
    return place == MARKDOWN_INLINE || place == MARKDOWN_FENCE;
}

void markdown_code_add(markdown_code *code, str text);
/* The place of the last byte. */
markdown_place markdown_code_place(const markdown_code *code);
/* Whether a marker that comes now follows an opening double quote, or is a word of a block quote.
 * Unlike code, that needs no closing to be text. */
bool markdown_code_is_quoting(const markdown_code *code);
/* The place of `next`, if it comes now. */
markdown_place markdown_code_peek(markdown_code code, char next);
