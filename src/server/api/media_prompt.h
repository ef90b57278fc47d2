/* media_prompt.h: llama-server's raw prompt with images, in which a marker stands for each. */
#pragma once
#include "server/api_request.h"
#include "server/generate/generation.h"

/* `files` is a list of base64 strings or data URLs. A raw prompt has no place for a note, so an
 * image that cannot be read is an error. */
MUST_USE error_code media_prompt_read(api_request *req, str text, value files,
                                      generation_prompt *out, error_info *err);
