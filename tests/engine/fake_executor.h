/* fake_executor.h: an executor whose logits are a hash of the whole prefix, read back from a small
 * pool of shared pages and from a running hash that only checkpoints carry. Wrong state gives wrong
 * logits. It asserts the rules of executor.h, and fails on request. */
#pragma once
#include <stdatomic.h>

#include "exec/executor.h"

enum {
    FAKE_PAGE_TOKENS = 16,
    FAKE_CHECKPOINT_BYTES = 256, /* of `checkpoint_bytes`; an early one is less when exported */
    FAKE_VOCAB = 70,
    /* The model never gives these two. After the first, logits are NaN; the second fails a step. */
    FAKE_NAN_TOKEN = FAKE_VOCAB - 2,
    FAKE_BREAKING_TOKEN = FAKE_VOCAB - 1,
};

typedef enum {
    FAKE_DENSE,     /* all state is in spans */
    FAKE_RECURRENT, /* spans and checkpoints, as with DeltaNet or windows beside full attention */
    FAKE_SPANLESS,  /* checkpoints alone: `entry_bytes` is 0 */
    FAKE_KIND_COUNT,
} fake_kind;

typedef struct fake_page fake_page;

typedef struct {
    executor base;
    /* Set by tests. */
    size_t n_steps_until_error; /* one step fails when this counts down to 0 */
    uint64_t step_ns, row_ns;   /* what a step adds to the clock */
    bool trusts_restores;       /* a checkpoint of the wrong length then shows only in the logits */
    bool takes_runs_whole;      /* as where an image's rows see each other */
    void (*during_step)(void *context);
    void *context;
    /* Read by tests. */
    uint64_t now_ns;
    atomic_size_t n_steps;
    size_t n_rows_run, n_last_rows, n_abandoned_steps;
    size_t n_free_pages, n_restores, n_imported_entries;
    size_t n_handles, n_sequences, n_checkpoints; /* alive; the first counts spans too */

    fake_kind kind;
    size_t n_pages, next_page;
    fake_page *pages;
    exec_checkpoint *checkpoints; /* a list */
    uint64_t n_versions;
    float (*logits)[FAKE_VOCAB];
    size_t *first_logits; /* for each item */
} fake_executor;

/* The pool holds exactly one context. Destroying the executor asserts that nothing is left. */
fake_executor *fake_executor_create_as(fake_kind kind, const exec_limits *limits);
fake_executor *fake_executor_create(const exec_limits *limits); /* a dense one */
/* What follows `entries`, computed from nothing. */
void fake_logits(const ledger_entry *entries, size_t n_entries, float logits[FAKE_VOCAB]);
/* What an item must bring for the row of an image that has this entry. */
float fake_image_value(ledger_entry row, size_t column);
/* What most often follows `last`, so that some drafts are right. */
ledger_entry fake_habit(ledger_entry last);
/* Reserves, runs and commits entries [begin, end); false if there is no room. */
bool fake_feed(fake_executor *fake, exec_sequence *sequence, const ledger_entry *entries,
               ledger_range range);
/* Whether the sequence's state is exactly that of `entries`. */
bool fake_holds(const exec_sequence *sequence, const ledger_entry *entries, size_t n_entries);
