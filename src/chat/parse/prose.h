/* prose.h: the steps outside calls: text and reasoning. */
#pragma once
#include "chat/parse/state.h"

parser_step *prose_first_step(chat_parser *p);
bool prose_text(chat_parser *p);
/* The input is after the marker. Sets the next step, and returns true. */
bool prose_open_reasoning(chat_parser *p);
