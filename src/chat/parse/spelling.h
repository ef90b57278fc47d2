/* spelling.h: tells a marker's own token from ordinary tokens that spell it.
 *
 * In such an imitation, SPELLING_BREAK is put after the first byte, so that no step takes it for
 * the marker. That byte is never part of UTF-8, and is removed from all that leaves the parser. */
#pragma once
#include "chat/reply_spec.h"
#include "sample/reply_text.h"

#define SPELLING_BREAK "\xFF"

enum { SPELLING_MAX_MARKERS = SYNTAX_MAX_MARKERS + SYNTAX_MAX_SPELLINGS + 2 };

typedef struct {
    const reply_spec *spec;
    uint32_t markers[SPELLING_MAX_MARKERS];
    size_t n_markers;
    /* A stop string delays an event's text, so the tokens' own text is counted apart. */
    reply_text *counter;
    char *counted;
    size_t n_counted_bytes;
    strbuf begins; /* [size_t] where each marker's token is in the reply's text */
    size_t n_begins_passed;
    strbuf waiting; /* text that may be the start of an imitation */
    size_t n_passed_bytes;
} spelling_filter;

/* `filter` starts as {0}, and is to be freed even if this fails. */
MUST_USE error_code spelling_init(spelling_filter *filter, const reply_spec *spec, arena *mem,
                                  error_info *err);
void spelling_free(spelling_filter *filter);

/* Each token comes before its text. */
void spelling_add_token(spelling_filter *filter, uint32_t token);
void spelling_add_text(spelling_filter *filter, str text, bool is_last, strbuf *out);

/* Removes the breaks from `begin` on. */
void spelling_restore(strbuf *text, size_t begin);
