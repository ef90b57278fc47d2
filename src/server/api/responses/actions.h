/* actions.h: calls of `shell`, `local_shell` and `apply_patch`. To the model each is a
 * function of that name. Its item holds the arguments as an object: an action or an operation. */
#pragma once
#include "server/api/responses/tools.h"

/* The name of that object in an item. */
const char *responses_action_field(tool_kind kind);
/* It has all that the SDKs require. From empty `arguments` comes one that does nothing. */
value responses_action_of(arena *mem, tool_kind kind, value arguments);
/* The way back, to the arguments as the model is likely to have written them. */
value responses_action_arguments(const api_request *req, str tool_type, value action);

/* These add an output item's result to the last message. */
MUST_USE error_code responses_add_shell_output(chat_builder *builder, value item, error_info *err);
MUST_USE error_code responses_add_patch_output(chat_builder *builder, value item, error_info *err);
