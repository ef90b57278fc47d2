/* generic_tools.h: tools, calls and results as plain text, for a template that shows none of them
 * in a syntax that we know. The calls are those of Hermes, which most models have seen. */
#pragma once
#include "chat/chat.h"

void generic_write_tools(strbuf *out, value tools);
/* The message's text, then its calls. */
void generic_write_calls(strbuf *out, const chat_message *message);
/* In a paragraph of its own, if `out` holds one already. */
void generic_write_result(strbuf *out, str content);
void generic_end_results(strbuf *out);
