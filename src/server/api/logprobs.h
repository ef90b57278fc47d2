/* logprobs.h: tokens and their log-probabilities as JSON. A float is written as the double that
 * equals it, so a client reads back the same bits. */
#pragma once
#include "server/generate/generation.h"
#include "tokenizer/tokenizer.h"

/* [{id, token, bytes, logprob, top_logprobs: [{id, token, bytes, logprob}]}]. After the
 * sampler, each entry also has "prob", and "top_probs" repeats the list. */
value logprobs_content(arena *mem, const tokenizer *tok, const generation_event *event);
/* The parallel arrays of OpenAI's text completions, and "content" as above. */
value logprobs_columns(arena *mem, const tokenizer *tok, const generation_event *event);
/* A list of integers, for a piece that may be part of a character. */
value logprobs_bytes(arena *mem, str piece);
