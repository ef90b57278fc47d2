/* tool_choice.h: `tool_choice` in OpenAI's two protocols, which differ in how they name a tool. */
#pragma once
#include "server/api/chat_builder.h"

typedef error_code tool_namer(void *context, value choice, str *name, error_info *err);

/* Only once the builder has its tools. */
MUST_USE error_code tool_choice_read(chat_builder *builder, tool_namer *name_of, void *context,
                                     error_info *err);
