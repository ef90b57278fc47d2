/* prose.h: the steps outside calls: text and reasoning. */
#pragma once
#include "chat/parse/state.h"

parser_step *prose_first_step(chat_parser *p);
bool prose_text(chat_parser *p);
/* The input is after the marker. Sets the next step, and returns true. */
bool prose_open_reasoning(chat_parser *p);
/* The reply has ended in doubt, and the last `n_call_bytes` of `doubted` are calls. Leaves what is
 * still to be parsed in `pending`. */
void prose_settle(chat_parser *p, size_t n_call_bytes);
