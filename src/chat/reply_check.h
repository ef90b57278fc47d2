/* reply_check.h: whether a finished call or answer is what the request asked for.
 *
 * A grammar cannot hold every keyword of a schema, and does not hold a call that the model opened
 * in its own way. A failure is ERROR_INTERNAL, as the request was in order. Any thread. */
#pragma once
#include "chat/turn.h"

/* Only a strict tool's call can fail. `arguments` is JSON. */
MUST_USE error_code reply_check_call(const chat_turn *turn, str name, str arguments,
                                     error_info *err);
/* All the text of a reply that made no call, as the client gets it. */
MUST_USE error_code reply_check_answer(const chat_turn *turn, str text, error_info *err);
/* The same for a raw completion. An undefined schema allows any text. */
MUST_USE error_code reply_check_text(value schema, str text, error_info *err);
