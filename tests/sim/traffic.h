/* traffic.h: what users ask: conversations that grow, are edited, branch and start over. */
#pragma once
#include "sim/request.h"

enum { TRAFFIC_MAX_TOKENS = 800 };

typedef struct {
    ls_token tokens[TRAFFIC_MAX_TOKENS]; /* the last prompt, and then its reply */
    size_t n_tokens, n_prompt;
} conversation;

/* The next request of `talk`, not yet submitted. It may branch off `other`. */
sim_request *traffic_next(const conversation *talk, const conversation *other, const machine *m,
                          uint64_t *seed);
/* Likewise, but it only grows by short turns, until it fills the context and starts over. */
sim_request *traffic_next_steady(const conversation *talk, const machine *m, uint64_t *seed);
/* A short request that shares next to nothing. */
sim_request *traffic_next_aside(const machine *m, uint64_t *seed);
/* Rewrites the end of `talk` as a template would, for the next request to go on from. */
void traffic_foresee(conversation *talk, const machine *m, uint64_t *seed);
void traffic_remember(conversation *talk, const sim_request *c);
