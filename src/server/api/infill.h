/* infill.h: the prompt that asks a code model to fill in the middle of a file. */
#pragma once
#include "server/api_request.h"
#include "server/generate/generation.h"

/* From `input_prefix`, `input_suffix`, `input_extra` and `prompt`. What lies furthest from the gap
 * is left out, until the context has room for the reply. The result lives in the request's arena.
 */
MUST_USE error_code infill_read_prompt(api_request *req, size_t max_reply_tokens,
                                       generation_prompt *out, bool *is_cut, error_info *err);
