/* reply_grammar.h: the grammar of a reply: its tool calls, its schema, or the client's own. */
#pragma once
#include "chat/reply_spec.h"

/* Whether the parser needs to see control tokens. */
bool reply_has_control_markers(const reply_spec *spec);

/* Sets the request's grammar and triggers, which live in `mem`, if the reply needs any. A response
 * schema or a strict tool's may be refused; another tool's never is. */
MUST_USE error_code reply_grammar_set(const reply_spec *spec, const chat_options *options,
                                      arena *mem, ls_request_options *request, error_info *err);
