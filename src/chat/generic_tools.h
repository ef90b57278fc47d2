/* generic_tools.h: tools, calls and results as plain text, for a template that shows none of them
 * in a syntax that we know. The calls are those of Hermes, which most models have seen. */
#pragma once
#include "chat/chat.h"

/* Stands for the syntax's example until the prompt is rendered, so that the markers in that can be
 * their tokens. It is never part of UTF-8. */
#define GENERIC_EXAMPLE_MARK "\xFC"

void generic_write_tools(strbuf *out, value tools, const char *example);
/* After the message's text, which `out` holds. */
void generic_write_calls(strbuf *out, const chat_message *message);
/* In a paragraph of its own, if `out` holds one already. */
void generic_write_result(strbuf *out, str content);
void generic_end_results(strbuf *out);
