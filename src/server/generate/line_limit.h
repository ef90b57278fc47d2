/* line_limit.h: how editors cut a code completion short. Both limits wait for its first newline. */
#pragma once
#include "base/str.h"

/* {0} is no limit. */
typedef struct {
    size_t min_indent;   /* the reply ends in the first line that is indented less */
    uint64_t max_age_ns; /* and at the first newline after this long */
} line_limit;

/* Starts as {0}. */
typedef struct {
    bool is_in_indent;
    size_t n_indent;
} line_state;

/* Whether the reply ends with `text`, its next piece, which is then cut to what belongs to it. */
bool line_limit_reached(const line_limit *limit, line_state *state, uint64_t age_ns, str *text);
