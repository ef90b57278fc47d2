/* input.h: the conversation in a request to Anthropic's Messages API. */
#pragma once
#include "server/api/chat_builder.h"

MUST_USE error_code anthropic_messages_read(call *c, dialog *out, error_info *err);
