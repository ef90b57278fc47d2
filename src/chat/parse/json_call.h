/* json_call.h: a call that is one JSON object, {"name": NAME, "arguments": {...}}, or a list of
 * them. */
#pragma once
#include "chat/parse/state.h"

/* The step before the object or the list. */
bool json_call_body(chat_parser *p);
