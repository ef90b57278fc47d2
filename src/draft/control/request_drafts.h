/* request_drafts.h: one request's part in drafting. It lives in the request, and starts as {0}. */
#pragma once
#include "draft/control/health.h"
#include "draft/drafter.h"

/* What a request has to do with one drafter. */
typedef struct {
    draft_state *state;      /* NULL until it is needed, and while the request waits */
    uint64_t n_states_freed; /* out of memory, it waits until the runner's count reaches this */
    state_health health;
    draft claimed;   /* in this step, with the drafter's own confidences */
    draft offered;   /* the same, with measured chances, cut to the user's limits */
    double spent_ns; /* its share of the time that they took */

    /* See budget.c. */
    double credit_ns;
    bool is_catching_up; /* and the time for it is taken from a credit */
    bool has_had_trial;
    bool was_right; /* about the first token of its last draft */
    unsigned n_trial_probes, n_follow_ups;
} draft_link;

typedef struct {
    /* The engine's, for as long as the request runs. */
    const ledger *ledger;
    const exec_sequence *source;
    sampler *sampler; /* NULL where no drafter has logits and there is no grammar */
    size_t min_tokens;
    float min_confidence;
    uint32_t skipped_drafters; /* as in ls_request_options */
    bool is_later_turn;        /* most of its prompt came from the cache */
    /* And for each step. */
    bool is_decoding;
    size_t max_tokens; /* 0: no drafts now */
    size_t n_generated;

    /* The controller's answer, for that step. */
    const draft *chosen;
    size_t n_drafts;     /* its first tokens, which are to be verified */
    const char *drafter; /* if there are any */
    float gain;          /* as ls_usage.draft_gain */

    /* The controller's own. */
    draft_link links[LS_MAX_DRAFTERS];
    size_t chosen_link;
    size_t n_entries;          /* of the ledger, when the step began */
    double spent_ns, plain_ns; /* what its steps took, and what its tokens would have taken */
} request_drafts;
