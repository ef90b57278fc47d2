/* input.h: the conversation in a request to Anthropic's Messages API. */
#pragma once
#include "server/api/chat_builder.h"

MUST_USE error_code anthropic_input_read(api_request *req, chat_builder *out, error_info *err);
