/* fake_drafter.h: a drafter that behaves as a draft model does. It keeps its own copy of each
 * sequence, which it asserts to be right, has a backlog, takes time on a clock, and falls ill on
 * request. */
#pragma once
#include "draft/drafter.h"

typedef enum {
    FAKE_NO_FAULT,
    FAKE_MINUS_ONE,
    FAKE_PAST_VOCABULARY,
    FAKE_NAN_CONFIDENCE,
    FAKE_TOO_LONG,
    FAKE_FAILING,
    FAKE_FAILING_TO_FOLLOW,
    FAKE_NAN_LOGITS, /* only on the fake executor, whose vocabulary its logits have */
    FAKE_FAULT_COUNT,
} fake_fault;

typedef struct {
    drafter base;
    /* Set by tests. Without `truth` it guesses the fake model's habit, with a confidence of 1. */
    const ledger_entry *truth; /* what the ledger will be */
    float skill;               /* its chance of guessing a token of that */
    float decay;               /* the chance that a guess after the first is wrong all the same */
    float confidence;
    const float *confidences; /* in place of that, one for each entry of `truth`; or NULL */
    bool keeps_states;        /* a new state starts where the last one ended, for the same text */
    bool uses_logits;         /* for the habit */
    fake_fault fault;
    bool is_cured_by_reset;
    bool is_erratic;    /* now and then wrong, short of memory or at fault in any way */
    size_t stumble_at;  /* it absorbs no further than this, once */
    uint64_t *clock_ns; /* or NULL */
    uint64_t call_ns, token_ns, entry_ns;
    uint64_t job_ns; /* for each token, and each job after the first */
    /* Read by tests. */
    size_t n_proposals, n_resets, n_absorbed;
    size_t n_kept;
    uint64_t luck;
} fake_drafter;

/* Its `destroy` frees it. */
fake_drafter *fake_drafter_create(void);
