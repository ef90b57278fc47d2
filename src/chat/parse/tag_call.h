/* tag_call.h: a call in one of the syntaxes of chat/tags.h. */
#pragma once
#include "chat/parse/state.h"

/* The step before the function's tag, or after it if the syntax has no blocks. */
bool tag_call_body(chat_parser *p);
