/* drafter.h: what guesses the next tokens, so that one step can verify several.
 *
 * A drafter holds what all sequences share, such as weights. Each sequence has a draft state,
 * which follows its ledger. A drafter changes only the speed: nothing that it says is trusted.
 * Engine thread only. */
#pragma once
#include "ledger/ledger.h"

enum { DRAFT_MAX_TOKENS = 128 };

typedef struct drafter drafter;

/* The first member of each drafter's own state. */
typedef struct {
    follower follower;
    bool was_reported; /* a fault of this state is in the log */
} draft_state;

typedef struct {
    size_t n_tokens;
    ledger_entry tokens[DRAFT_MAX_TOKENS];
    /* Each token's chance of being accepted, if those before it are. */
    float confidences[DRAFT_MAX_TOKENS];
} draft;

typedef struct {
    void (*destroy)(drafter *d); /* after all its states */
    /* For a ledger that will hold at most `capacity_tokens`. */
    error_code (*state_create)(drafter *d, size_t capacity_tokens, draft_state **out,
                               error_info *err);
    void (*state_destroy)(drafter *d, draft_state *state);
    /* Guesses what follows a ledger that `state` has caught up with. `out` starts empty.
     * Never allocates. */
    error_code (*propose)(drafter *d, draft_state *state, const ledger *l, size_t max_tokens,
                          draft *out, error_info *err);
} drafter_verbs;

/* The first member of each drafter's own struct. */
struct drafter {
    const drafter_verbs *verbs;
    const char *name;
};

/* By its name in --spec-type. "none" gives NULL. */
MUST_USE error_code drafter_create(const char *name, drafter **out, error_info *err);
void drafter_destroy(drafter *d);

/* Brings `state` up to date, asks for a draft and checks it. A draft that is invalid in any way
 * comes back empty, and a state's first fault is logged. */
void drafter_propose(drafter *d, draft_state *state, const ledger *l, size_t max_tokens,
                     size_t n_vocab, draft *out);
