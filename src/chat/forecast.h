/* forecast.h: what a conversation's next prompt will begin with, once a reply has joined it.
 *
 * Templates rewrite history: they drop a tool loop's reasoning at the next question, spell calls in
 * their own way, and move the tools. Any thread. */
#pragma once
#include "chat/turn.h"

/* After a reply with calls, their results are expected; otherwise a user's message. The tokens end
 * before the special token that last precedes that message's text, and are appended to `out`. */
MUST_USE error_code chat_forecast(const chat_template *tmpl, const chat_conversation *conversation,
                                  const chat_options *options, chat_message reply, token_list *out,
                                  error_info *err);
/* Whether its prompts may change with the date. */
bool chat_may_show_date(const chat_template *tmpl);
