/* protocol.h: the errors of OpenAI's completion routes, which llama-server's own routes share. */
#pragma once
#include "server/protocol.h"

value openai_describe_error(arena *mem, const api_error *error);
