/* openai_messages.h: the conversation in a Chat Completions request. */
#pragma once
#include "server/dialog.h"

MUST_USE error_code openai_messages_read(call *c, dialog *out, error_info *err);
