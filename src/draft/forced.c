/* forced.c: asks each job's sampler. The text is certain, but the model may cut it into other
 * tokens, so these are verified like any drafts. */
#include "draft/forced.h"

static const float CONFIDENCE = 0.9f;

static error_code state_create(drafter *d, const ledger *l, draft_state **out, error_info *err) {
    static draft_state none;
    (void)d, (void)l, (void)err;
    *out = &none;
    return ERROR_NONE;
}

static void state_destroy(drafter *d, draft_state *state, const ledger *l) {
    (void)d, (void)state, (void)l;
}

static void reset(drafter *d, draft_state *state) {
    (void)d, (void)state;
}

static error_code propose(drafter *d, const draft_job *jobs, size_t n_jobs, error_info *err) {
    (void)d, (void)err;
    for (const draft_job *job = jobs; job < jobs + n_jobs; job++) {
        draft *out = job->out;
        if (job->sampler != NULL) {
            out->n_tokens = sampler_forced(job->sampler, job->ledger, job->max_tokens, out->tokens);
        }
        for (size_t i = 0; i < out->n_tokens; i++) {
            out->confidences[i] = CONFIDENCE;
        }
    }
    return ERROR_NONE;
}

drafter forced_drafter(void) {
    static const drafter_verbs VERBS = {.state_create = state_create,
                                        .state_destroy = state_destroy,
                                        .reset = reset,
                                        .propose = propose};
    return (drafter){&VERBS, "grammar", DRAFT_MAX_TOKENS, .is_free = true};
}
