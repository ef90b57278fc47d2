/* routes.h: the handlers in the route table. One that succeeds has sent its response; one that
 * fails leaves the error response to its caller. */
#pragma once
#include "server/call.h"

typedef error_code route_handler(call *c, error_info *err);

route_handler info_health, info_models, info_props;
route_handler text_tokenize, text_detokenize, text_apply_template;
route_handler native_completion;
route_handler slots_list, slots_act;
route_handler openai_chat, openai_completion;
