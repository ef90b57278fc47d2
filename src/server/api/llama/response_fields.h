/* response_fields.h: the request field that picks which fields a completion has. */
#pragma once
#include "base/error.h"
#include "base/value.h"

MUST_USE error_code response_fields_check(value body, error_info *err);
/* `result` itself, unless `body` picks fields. Each is a path such as "timings/prompt_n", which is
 * also its key in what this returns. A path that leads nowhere is left out. */
value response_fields_pick(arena *mem, value body, value result);
