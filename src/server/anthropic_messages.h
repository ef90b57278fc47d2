/* anthropic_messages.h: the conversation in a request to Anthropic's Messages API. */
#pragma once
#include "server/dialog.h"

MUST_USE error_code anthropic_messages_read(call *c, dialog *out, error_info *err);
