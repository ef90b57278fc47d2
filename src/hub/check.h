/* check.h: refuses a model that would not run, before its weights are downloaded. */
#pragma once
#include "base/os.h"
#include "hub/hub.h"

/* Writers put the `general.*` keys before the vocabulary, and so far inside this. */
enum { HUB_CHECK_BYTES = 1 << 20 };

/* `start` holds HUB_CHECK_BYTES of a GGUF, or all of it. What it does not show is left to the
 * loader. */
MUST_USE error_code hub_check_gguf(arena *mem, const hub_options *options, const os_file *start,
                                   error_info *err);
/* `folder` holds config.json. */
MUST_USE error_code hub_check_folder(arena *mem, const hub_options *options, const char *folder,
                                     error_info *err);
