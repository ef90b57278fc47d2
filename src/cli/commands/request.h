/* request.h: one engine request, run to its end on the calling thread. */
#pragma once
#include "base/error.h"
#include "lockstep.h"

/* Gets each event, and NULL now and then while there is none. Returns false to cancel. */
typedef bool request_observer(void *context, const ls_event *event);

/* `observe` may be NULL. */
MUST_USE error_code request_run(ls_engine *engine, const ls_request_options *options,
                                request_observer *observe, void *context, ls_usage *usage,
                                error_info *err);
