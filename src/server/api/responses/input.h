/* input.h: the conversation in a request to OpenAI's Responses API. */
#pragma once
#include "server/api/responses/stored.h"
#include "server/api/responses/tools.h"

/* `tools` borrows `out`. */
MUST_USE error_code responses_input_read(api_request *req, responses_items items, chat_builder *out,
                                         responses_tools *tools, error_info *err);
