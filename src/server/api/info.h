/* info.h: what clients are told of the model. */
#pragma once
#include "lockstep.h"

/* The longest conversation that works: what the context holds, and the model was trained for or is
 * stretched to. A larger context has room for several. */
size_t info_usable_context(const ls_engine *engine);
