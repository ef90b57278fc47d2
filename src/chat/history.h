/* history.h: adapts messages to what a template accepts.
 *
 * A message's form depends only on itself and its neighbours, never on the end of the conversation.
 * So a longer history adapts to a longer list with the same start, and the cache goes on hitting.
 */
#pragma once
#include "chat/chat.h"
#include "chat/traits.h"

typedef struct {
    chat_message *items;
    size_t count;
} message_list;

typedef struct {
    const chat_traits *traits;
    value tools; /* those in the prompt */
    bool is_thinking_off;
} history_options;

/* The result lives in `mem`, and borrows the messages' strings. */
MUST_USE error_code history_adapt(const chat_message *messages, size_t n_messages,
                                  const history_options *options, arena *mem, message_list *out,
                                  error_info *err);

/* Moves reasoning that a reply holds in its text, between its markers, to the field for it.
 * Returns whether there was some that is closed. */
bool history_split_reasoning(const reasoning_syntax *syntax, chat_message *message);
