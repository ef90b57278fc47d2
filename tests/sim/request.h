/* request.h: one request to a machine, all that it has been told, and the comparison of that with a
 * cold run: the same request alone on a new engine with no cache and no drafter. */
#pragma once
#include "sim/machine.h"

enum { SIM_TURN_START = 1, SIM_IMAGES = 8 /* the first of the album, which a request brings */ };

/* An event, without what may differ from run to run. */
typedef struct {
    ls_event_kind kind;
    ls_token token;
    float logprob, best_logprob;
    uint64_t digest; /* of these, and of its text, alternatives and finish */
} heard_event;

typedef struct {
    ls_request_options options; /* may be changed before it starts */
    ls_request *handle;
    ls_token *tokens; /* the prompt, and then what has been read of the reply */
    size_t n_tokens;
    heard_event *heard;
    size_t n_heard;
    ls_usage usage;
    ls_finish finish;
    ls_error error;
} sim_request;

/* With log-probabilities, a fixed seed and no end of text. */
sim_request *sim_request_create(const machine *m, const ls_token *prompt, size_t n_prompt,
                                size_t max_tokens);
void sim_request_destroy(sim_request *c); /* hangs up; accepts NULL */
ls_status sim_request_submit(sim_request *c, machine *m);
/* Reads up to `max_events` that are ready, and returns whether the last has been read. */
bool sim_request_read(sim_request *c, size_t max_events);
/* Steps the machine until then. Asserts that it neither stalls nor spins. */
void sim_request_finish(sim_request *c, machine *m);
/* Aborts, saying where, unless all that was read equals a cold run on `like`'s model and context.
 * On devices, it need only be close to the native executor's, up to the first near tie.
 */
void sim_request_compare(const sim_request *c, const machine *like);
