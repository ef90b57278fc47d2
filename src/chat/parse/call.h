/* call.h: what the calls of all syntaxes share.
 *
 * A call is tentative until its name is known and its arguments open. Until then it can still turn
 * out to be text. Afterwards its arguments are passed on as they come. */
#pragma once
#include "chat/parse/input.h"

/* A tentative call starts here. */
void call_start(chat_parser *p);
/* The same at one of the syntax's openers, after which its `body` goes on. */
void call_open(chat_parser *p);
/* These two emit their events. */
void call_begin(chat_parser *p);
void call_end(chat_parser *p);
/* At the end of the reply. */
void call_finish(chat_parser *p);

/* Adds to `name` up to a marker, and returns its index. MATCH_NONE if it cannot be a name. */
int call_read_name(chat_parser *p, const char *const *markers, strbuf *name);
/* The same where the end of the line ends the name too. That has the index after the markers. */
int call_read_line_name(chat_parser *p, const char *const *markers, strbuf *name);
/* Passes input through the JSON stream. Whether the value has ended, well or not. */
bool call_read_json(chat_parser *p, strbuf *out);
bool call_is_known(const chat_parser *p);

/* These set the next step, and return true. */

bool call_reject(chat_parser *p);  /* it is no call: what was read is text */
bool call_abandon(chat_parser *p); /* its arguments make no sense: the reply ends here */
/* Begins the call, reads a JSON object as its arguments, ends it, and goes on to `then`. */
bool call_begin_arguments(chat_parser *p, parser_step *then);
/* The body of a syntax whose calls each begin with `marker`, inside a block. Empties `call.key`. */
bool call_after_block_opener(chat_parser *p, const char *marker, parser_step *then);

/* Steps */

bool call_before_arguments(chat_parser *p); /* the name is read, and a JSON object is to follow */
bool call_after(chat_parser *p);
