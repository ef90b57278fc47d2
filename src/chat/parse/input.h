/* input.h: taking text and markers from the front of the parser's input.
 * A list of `markers` ends with NULL, and none of them begins another. In one that is only
 * looked for and never taken, INPUT_ANY_SPACE stands for some white space or none. */
#pragma once
#include "chat/parse/state.h"

#define INPUT_SPACE " \t\r\n"
#define INPUT_ANY_SPACE "\t"

enum { MATCH_NONE = -1, MATCH_WAIT = -2 };

/* Starts as {0}. */
typedef struct {
    const char *items[4 * SYNTAX_MAX_SPELLINGS + 4];
    size_t count;
} marker_list;

/* Adds `markers` up to their first NULL, but no more than `max_count`. */
void marker_list_add(marker_list *list, const char *const *markers, size_t max_count);

str input_take(chat_parser *p, size_t n_bytes);
/* The index of the marker at the front of the input. The second also takes it. */
int input_peek(const chat_parser *p, const char *const *markers);
int input_match(chat_parser *p, const char *const *markers);
/* Whether the reply was cut off inside one of the markers, at the front of the input. */
bool input_is_cut_off(const chat_parser *p, const char *const *markers);
/* Takes what comes before the first marker. Returns that one's index, or MATCH_WAIT. */
int input_scan(chat_parser *p, const char *const *markers, str *before);
/* False if nothing follows yet. */
bool input_skip(chat_parser *p, const char *characters);
