/* usage.h: a request's counts and speeds, for clients and for people. */
#pragma once
#include "base/value.h"
#include "lockstep.h"

value usage_timings(arena *mem, const ls_usage *usage);  /* llama-server's "timings" */
value usage_progress(arena *mem, const ls_usage *usage); /* and its "prompt_progress" */
void usage_summarize(const ls_usage *usage, strbuf *out);
