/* output.h: the parser's events, and the white space around its text and reasoning.
 *
 * Only the white space that the template will put back is dropped, so that a reply which returns in
 * the history renders as it was generated. */
#pragma once
#include "chat/parse/state.h"

void output_emit(chat_parser *p, chat_event_kind kind, str text);
/* Those emitted since the last delivery. Their texts have only lengths. */
chat_event *output_events(const chat_parser *p, size_t *n_events);

void output_text(chat_parser *p, str text);
void output_end_text_before_call(chat_parser *p);
void output_begin_reasoning(chat_parser *p);
void output_reasoning(chat_parser *p, str text);
void output_end_reasoning(chat_parser *p, bool is_closed);
/* At the end of the reply, brings out what was held back. */
void output_finish(chat_parser *p);
