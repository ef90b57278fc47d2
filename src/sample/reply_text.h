/* reply_text.h: turns the bytes of tokens into text that is final, and finds stop strings.
 *
 * The text is valid UTF-8: an ill-formed sequence becomes U+FFFD. It ends before the first stop
 * string to be completed, or the longest of those completed together. None of this depends on how
 * the bytes are cut into pieces. Only creation allocates. */
#pragma once
#include "base/error.h"
#include "base/str.h"
#include "lockstep.h"

typedef struct reply_text reply_text;

/* Copies the stops. One that is empty or is not UTF-8 never matches. */
MUST_USE error_code reply_text_create(const ls_text *stops, size_t n_stops, size_t max_piece_bytes,
                                      reply_text **out, error_info *err);
void reply_text_destroy(reply_text *text);

/* The most that one call writes to `out`. */
size_t reply_text_max_bytes(const reply_text *text);
/* These write what has become final, and return its length. After a stop they write nothing. */
size_t reply_text_add(reply_text *text, str piece, char *out);
/* All that was held back. Text that is added afterwards starts afresh. */
size_t reply_text_finish(reply_text *text, char *out);
/* Whether a stop string has ended the text, and which. */
bool reply_text_stopped(const reply_text *text, size_t *stop_index);
