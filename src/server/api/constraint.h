/* constraint.h: the grammar or JSON Schema that a request puts on its reply. */
#pragma once
#include "server/api_request.h"
#include "server/generate/generation.h"

/* `grammar`, `json_schema` or `response_format`, in place of the constraint that `options` has. */
MUST_USE error_code constraint_read(const api_request *req, chat_options *options, error_info *err);
/* The same for the field `name` of `owner`, a format: text, json_object or json_schema. */
MUST_USE error_code constraint_read_format(arena *mem, value owner, const char *name,
                                           chat_options *options, error_info *err);
/* For a raw prompt: gives `spec` the grammar or schema of the request or the server, and triggers.
 */
MUST_USE error_code constraint_apply(const api_request *req, generation_spec *spec,
                                     error_info *err);
