/* load.h: from the flags to a model, an engine, and what generating needs besides. */
#pragma once
#include "chat/chat.h"
#include "cli/flags.h"
#include "format/hub.h"
#include "lockstep.h"

/* The model that -m or -hf names. It is downloaded if need be, with progress on standard error. */
MUST_USE error_code load_locate(arena *mem, const flags *f, hub_model *out, error_info *err);
MUST_USE error_code load_engine(arena *mem, const flags *f, ls_engine **out, error_info *err);
MUST_USE error_code load_template(arena *mem, const flags *f, const ls_engine *engine,
                                  chat_template **out, error_info *err);
/* The model's defaults, overridden by the sampler flags. */
MUST_USE error_code load_defaults(arena *mem, const flags *f, const ls_engine *engine,
                                  ls_request_options *out, error_info *err);
