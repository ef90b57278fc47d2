/* usage.h: a request's counts and speeds, for clients and for people. */
#pragma once
#include "server/generate/generation.h"

/* Tokens a second. */
double usage_prompt_rate(const ls_usage *usage);
double usage_reply_rate(const ls_usage *usage);

value usage_timings(arena *mem, const ls_usage *usage);  /* llama-server's "timings" */
value usage_progress(arena *mem, const ls_usage *usage); /* and its "prompt_progress" */
/* For each of the event's tokens, the drafter that guessed it, or null. */
value usage_drafters(arena *mem, const generation_event *event);
void usage_summarize(const ls_usage *usage, strbuf *out);
