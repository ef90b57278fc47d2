/* input.h: the conversation in a request to OpenAI's Responses API. */
#pragma once
#include "server/api/responses/tools.h"

/* `tools` borrows `out`. */
MUST_USE error_code responses_input_read(api_request *req, chat_builder *out,
                                         responses_tools *tools, error_info *err);
