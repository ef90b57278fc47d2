/* input.h: the conversation in a Chat Completions request. */
#pragma once
#include "server/api/chat_builder.h"

MUST_USE error_code openai_input_read(api_request *req, chat_builder *out, error_info *err);
/* Whether a tool of a request that was read is a custom one. */
bool openai_input_is_custom(const api_request *req, str name);
