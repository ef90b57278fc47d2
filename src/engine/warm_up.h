/* warm_up.h: a few steps at the start, on made-up tokens.
 *
 * A device loads or compiles each kernel when it is first used, which can take seconds. A request
 * would wait for that, and the depth of its drafts would be chosen by those times. */
#pragma once
#include "draft/control/choice.h"

/* Does nothing on an executor that keeps no graphs. It leaves no state behind. */
MUST_USE error_code warm_up(executor *ex, const drafter_list *drafters, size_t max_draft_tokens,
                            error_info *err);
