/* chat_settings.h: the settings of a turn that every chat protocol may send: thinking, the
 * template's variables and the constraint. A request's own win over the server's. */
#pragma once
#include "server/api_request.h"

MUST_USE error_code chat_settings_read(const api_request *req, chat_options *options,
                                       value *variables, error_info *err);
