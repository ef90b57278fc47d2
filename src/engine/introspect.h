/* introspect.h: what the server and the CLI need of an engine beyond the public API. */
#pragma once
#include "lockstep.h"
#include "tokenizer/tokenizer.h"

const tokenizer *engine_tokenizer(const ls_engine *engine);
value engine_metadata(const ls_engine *engine);
/* Where the model runs. Read it only while the engine is idle. */
const struct exec_select *engine_exec_select(const ls_engine *engine);

/* Frees the weights and the caches, and saves what closing would. No other thread may be using the
 * engine. After that it can be described, asked for its tokenizer, metadata and counts, and closed.
 */
void engine_empty(ls_engine *engine);
bool engine_is_empty(const ls_engine *engine);
/* Takes over the counts of steps and the slots of an empty engine. Before the first request. */
void engine_inherit(ls_engine *engine, ls_engine *earlier);
