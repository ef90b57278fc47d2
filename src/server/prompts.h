/* prompts.h: a request's prompts as token ids. Results live in the call's arena. */
#pragma once
#include "server/call.h"
#include "server/job.h"

/* The field `name`: a string, or an array of strings and token ids. Special tokens are added only
 * where it starts with a string. With `options` NULL, it may hold only ids. */
MUST_USE error_code prompts_read_tokens(const call *c, const char *name,
                                        const encode_options *options, job_prompt *out,
                                        error_info *err);
/* The field "prompt": one raw prompt, or a list of them. */
MUST_USE error_code prompts_read_raw(const call *c, job_spec *spec, error_info *err);
/* Moves `ids` into the call's arena, unless `code` tells that making them failed. */
MUST_USE error_code prompts_keep(const call *c, error_code code, token_list *ids, job_prompt *out,
                                 error_info *err);
