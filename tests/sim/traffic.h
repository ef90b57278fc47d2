/* traffic.h: what users ask: conversations that grow, are edited, branch and start over. */
#pragma once
#include "sim/call.h"

enum { TRAFFIC_MAX_TOKENS = 800 };

typedef struct {
    ls_token tokens[TRAFFIC_MAX_TOKENS]; /* the last prompt, and then its reply */
    size_t n_tokens, n_prompt;
} conversation;

/* The next request of `talk`, not yet submitted. It may branch off `other`. */
call *traffic_next(const conversation *talk, const conversation *other, const machine *m,
                   uint64_t *seed);
void traffic_remember(conversation *talk, const call *c);
