/* introspect.h: the immutable parts of an engine that the server and the CLI share with it. */
#pragma once
#include "lockstep.h"
#include "tokenizer/tokenizer.h"

const tokenizer *engine_tokenizer(const ls_engine *engine);
value engine_metadata(const ls_engine *engine);
