/* trace.h: what an engine predicted for the last tokens of a text, and how far two engines differ.
 */
#pragma once
#include "base/arena.h"
#include "base/error.h"
#include "lockstep.h"

enum { TRACE_TOP = 64 };

typedef struct {
    ls_token *tokens; /* the prompt, then the reply */
    size_t n_tokens;
    size_t n_rows;                /* the last tokens, which were scored or generated */
    ls_logprob (*top)[TRACE_TOP]; /* for each of those, likeliest first */
    size_t n_top;                 /* 0 for a greedy reply without log-probabilities */
    ls_usage usage;
} trace;

/* Runs a request that either scores or generates, with a limit on its tokens. */
MUST_USE error_code trace_record(arena *mem, ls_engine *engine, ls_request_options options,
                                 trace *out, error_info *err);
/* Has `engine` score the rows of `other`. */
MUST_USE error_code trace_repeat(arena *mem, ls_engine *engine, const trace *other, trace *out,
                                 error_info *err);

/* A row's difference is the mean distance between the two log-probabilities of each of the
 * reference's likeliest tokens. Where the other has none, it is how far the token that it chose
 * lies below the reference's best. */
typedef struct {
    size_t n_same_best; /* rows with the same likeliest token */
    double mean, worst;
} trace_difference;

trace_difference trace_compare(const trace *reference, const trace *other);
