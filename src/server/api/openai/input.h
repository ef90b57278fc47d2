/* input.h: the conversation in a Chat Completions request. */
#pragma once
#include "server/api/chat_builder.h"

MUST_USE error_code openai_messages_read(call *c, dialog *out, error_info *err);
