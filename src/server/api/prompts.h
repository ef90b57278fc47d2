/* prompts.h: a request's prompts as token ids. Results live in the request's arena. */
#pragma once
#include "server/api_request.h"
#include "server/generate/generation.h"

/* The field `name`: a string, or an array of strings and token ids. Special tokens are added only
 * where it starts with a string. With `options` NULL, it may hold only ids. */
MUST_USE error_code prompts_read_tokens(const api_request *req, const char *name,
                                        const encode_options *options, generation_prompt *out,
                                        error_info *err);
/* The field "prompt": one raw prompt, or a list of them. One that is far too long is refused. */
MUST_USE error_code prompts_read_raw(api_request *req, generation_spec *spec, error_info *err);
/* A prompt with more tokens than this is not counted to its end. Below that, a refusal tells the
 * client exactly how much is too much. */
size_t prompts_enough_tokens(const api_request *req);
/* The error for a prompt that does not fit, if it has more tokens than are enough. */
MUST_USE error_code prompts_check_count(api_request *req, size_t n_tokens, error_info *err);
/* For a conversation that has passed a limit before its tokens were counted, as `err` tells. If
 * that is for a text which is too long to render and to fit, the error becomes the context's. */
MUST_USE error_code prompts_explain_limit(api_request *req, error_info *err);
/* Moves `ids` into the request's arena, unless `code` tells that making them failed. */
MUST_USE error_code prompts_keep(const api_request *req, error_code code, token_list *ids,
                                 generation_prompt *out, error_info *err);
