/* openai_messages.h: the conversation in a Chat Completions request. */
#pragma once
#include "server/call.h"

/* Reads the messages, the tools and the template's variables, and renders them. */
MUST_USE error_code openai_messages_render(const call *c, chat_prompt *out, error_info *err);
