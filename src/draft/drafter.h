/* drafter.h: what guesses the next tokens, so that one step can verify several.
 *
 * A drafter holds what all sequences share, such as weights. Each sequence has a draft state,
 * which follows its ledger. A drafter changes only the speed: nothing that it says is trusted.
 * Engine thread only, between the target's steps. */
#pragma once
#include "exec/executor.h"
#include "ledger/ledger.h"
#include "sample/sampler.h"

enum { DRAFT_MAX_TOKENS = 128 };

typedef struct drafter drafter;

/* The first member of each drafter's own state. */
typedef struct {
    follower follower;
} draft_state;

typedef struct {
    size_t n_tokens;
    ledger_entry tokens[DRAFT_MAX_TOKENS];
    /* Each token's chance of being accepted, if those before it are. */
    float confidences[DRAFT_MAX_TOKENS];
} draft;

/* One sequence's call on a drafter. */
typedef struct draft_job draft_job;
struct draft_job {
    draft_state *state;
    const ledger *ledger;
    const exec_sequence *source; /* the target's state of the ledger's computed entries */
    size_t max_tokens;           /* at least 1 */
    /* No further token is worth making once the whole draft is less likely than this. */
    float min_chance;
    /* For a drafter that has logits, [n_vocab], where -INFINITY marks a token that it lacks: checks
     * them, and appends to `out` the token that the request would draw, with its confidence. */
    error_code (*pick)(const draft_job *job, const float *logits, error_info *err);
    /* The same from the best logits alone; NULL if the request's sampler needs them all. */
    error_code (*pick_among)(const draft_job *job, const best_logits *best, error_info *err);
    void *context;
    draft *out;       /* starts empty */
    sampler *sampler; /* the request's */
};

typedef struct {
    void (*destroy)(drafter *d); /* after all its states */
    /* For a ledger that is about to run, and will hold at most its count and its room. */
    error_code (*state_create)(drafter *d, const ledger *l, draft_state **out, error_info *err);
    /* `l` is still whole, so a drafter may learn from it, or keep the state for a later turn. */
    void (*state_destroy)(drafter *d, draft_state *state, const ledger *l);
    /* Forgets all that `state` holds, after a fault. May allocate. */
    void (*reset)(drafter *d, draft_state *state);

    /* Both may be NULL, where following costs next to nothing. `backlog` counts the computed
     * entries that are still to be taken in, and `catch_up` takes in up to `max_entries` of them.
     * It may allocate, and may be called during the prompt too. ERROR_MEMORY is no fault: the state
     * is skipped until another one has gone. */
    size_t (*backlog)(const drafter *d, const draft_job *job);
    error_code (*catch_up)(drafter *d, const draft_job *job, size_t max_entries, error_info *err);

    /* Guesses what follows each job's ledger, of which only the last entry is pending. It first
     * takes in any backlog, which for a few entries costs less than a call of `catch_up`. It
     * allocates only to start a state over. A job that it has no room for gets an empty draft. An
     * error may be any job's. */
    error_code (*propose)(drafter *d, const draft_job *jobs, size_t n_jobs, error_info *err);

    /* May be NULL. Shortens the backlog by what other states have taken in already. It is called at
     * every step, takes next to no time, and may allocate. */
    void (*share)(drafter *d, const draft_job *job);
    /* May be NULL. Drops all that it has kept of a scope's finished requests. */
    void (*forget)(drafter *d, ledger_scope scope);
} drafter_verbs;

/* The first member of each drafter's own struct. */
struct drafter {
    const drafter_verbs *verbs;
    const char *name;
    size_t max_tokens; /* of a draft */
    bool is_free;      /* it takes next to no time, and is asked at every step */
    /* The user's limits, which the controller applies; 0 is none. */
    size_t min_tokens;
    float min_confidence;
};

/* Fails if the draft is too long, or has a token or a confidence that is out of range. */
MUST_USE error_code draft_check(const draft *proposed, size_t max_tokens, size_t n_vocab,
                                error_info *err);
