/* custom_tool.h: OpenAI's custom tools, which take raw text. To the model each is a function whose
 * one argument, "input", is that text. raw_input.h is the way back. */
#pragma once
#include "server/api/chat_builder.h"

/* `source` has the tool's `description` and `format`, in the form of either protocol. A grammar
 * binds the input, which makes the function strict; one that cannot is named as a loss. */
MUST_USE error_code custom_tool_read(chat_builder *builder, value source, value *description,
                                     value *parameters, bool *is_strict, error_info *err);
/* Those of a call in a history, which has `input`. */
MUST_USE error_code custom_tool_arguments(arena *mem, value call, value *out, error_info *err);
