/* parts.h: what the files of the model drafter share.
 *
 * A state holds one row for each entry of a range of its ledger, and row 0 is the range's first.
 * Where that range begins depends on the ledger's length alone, and a row on the entries alone, so
 * a draft is the same however the state came to be. Engine thread only. */
#pragma once
#include "draft/learned/model_drafter.h"

typedef struct draft_cache draft_cache;

struct draft_cache {
    draft_state base;        /* `follower.held` is the range */
    exec_sequence *sequence; /* NULL while it holds nothing */
    /* The ledger's, or once that has gone, `parked_entries`: a copy up to the range's end. */
    const ledger_entry *entries;
    ledger_entry *parked_entries;
    ledger_scope scope;
    /* Where the executor needs checkpoints: the latest, and the count at which the next is due. */
    exec_checkpoint *checkpoint;
    size_t n_checkpointed, n_due;
    bool is_starved; /* it is far behind, and found no room to catch up */
    bool has_failed; /* so it takes no rows from others, which may share the fault */
    draft_cache *older;
};

/* A job's part in the steps of one proposal. */
typedef struct {
    const draft_job *job;
    draft_cache *state;
    size_t max_tokens;
    size_t next_row;
    size_t first_output; /* among the block's rows of logits */
    float chance;        /* that all its drafts so far are accepted */
} proposal;

typedef struct {
    drafter base;
    const draft_model *dm;
    executor *ex;
    size_t n_vocab;    /* the target's */
    size_t n_embedded; /* tokens that the draft model can take in */
    size_t window;     /* the most entries that a state holds before the anchor */
    draft_cache *newest;

    proposal *proposals;   /* [max_sequences] */
    exec_item *items;      /* likewise */
    ledger_entry *entries; /* [max_step_rows] */
    float *extras;         /* [max_step_logits][the width of PASS_FULL's extra] */
    float *block_logits;   /* DSpark: [max_step_logits][the draft model's logits] */
    float *spread_logits;  /* [n_vocab] */

    uint8_t *predecessors, *successors; /* a selector's tables, as the file shows them */
} model_drafter;

static inline bool draft_model_has_blocks(const draft_model *dm) {
    return dm->kind == DRAFT_MODEL_DFLASH || dm->kind == DRAFT_MODEL_DSPARK;
}

static inline bool draft_model_has_pass(const draft_model *dm, pass_kind kind) {
    return dm->prog->passes[kind].op_begin < dm->prog->passes[kind].op_end;
}

static inline size_t draft_model_extra_width(const draft_model *dm) {
    return dm->prog->passes[PASS_FULL].extra.width;
}

static inline bool job_wants_best(const model_drafter *md, const draft_job *job) {
    return job->pick_among != NULL && md->ex->verbs->best != NULL;
}

static inline size_t anchor_index(const ledger *l) {
    return ledger_count(l) - 1;
}

/* cache.c: the drafter's verbs of the same names. */
MUST_USE error_code draft_cache_create(drafter *d, const ledger *l, draft_state **out,
                                       error_info *err);
void draft_cache_destroy(drafter *d, draft_state *base, const ledger *l);
void draft_cache_reset(drafter *d, draft_state *state);
void draft_cache_share(drafter *d, const draft_job *job);
size_t draft_cache_backlog(const drafter *d, const draft_job *job);
MUST_USE error_code draft_cache_catch_up(drafter *d, const draft_job *job, size_t max_entries,
                                         error_info *err);
void draft_cache_forget_scope(drafter *d, ledger_scope scope);
void draft_cache_drop_parked(model_drafter *md);
/* Catches up with all but at most `max_left` entries before the anchor, and reserves those and
 * `n_more` rows. A job that has no room, or no row to draft from, is not ready. */
MUST_USE error_code draft_cache_prepare(model_drafter *md, const draft_job *job, size_t max_left,
                                        size_t n_more, bool *is_ready, error_info *err);
MUST_USE error_code draft_cache_reserve(model_drafter *md, draft_cache *state, size_t n_more,
                                        error_info *err);
ledger_map draft_cache_map(const model_drafter *md, const draft_job *job);
/* An item for the next entries of the ledger. `entries` gets them, as the draft model can take
 * them. */
exec_item draft_cache_item(const model_drafter *md, const draft_job *job, size_t n_entries,
                           ledger_entry *entries);
void draft_cache_commit(model_drafter *md, draft_cache *state, size_t n_rows);

/* model_drafter.c */
size_t draft_model_longest_draft(const draft_model *dm);
ledger_entry model_drafter_known_entry(const model_drafter *md, ledger_entry entry);
/* Drops the tokens that the target lacks, and returns whether any is left. */
bool model_drafter_name_as_target(const model_drafter *md, best_logits *best);
/* Gives a proposal to each job that is ready, with at most `max_backlog` entries left before its
 * anchor. Catching up uses `entries` and `items`, so a step's own are made after this. */
MUST_USE error_code proposals_open(model_drafter *md, const draft_job *jobs, size_t n_jobs,
                                   size_t max_backlog, size_t *n_proposals, error_info *err);
/* Appends to the proposal's draft the token that the draft model's logits give. */
MUST_USE error_code proposal_pick(const model_drafter *md, proposal *p, const float *logits,
                                  error_info *err);
/* The same, from a row of the last step. */
MUST_USE error_code proposal_pick_row(const model_drafter *md, proposal *p, size_t item,
                                      size_t index, error_info *err);
/* Whether one more token is worth making. */
bool proposal_goes_on(const proposal *p);
/* Gives back what the proposals have reserved, with the rows of their drafts. */
void proposals_close(model_drafter *md, size_t n_proposals);

/* block.c: the anchor, or the draft before this one. */
ledger_entry proposal_entry_before(const model_drafter *md, const proposal *p, size_t row);

/* selector.c. The first two also take a draft model that has none. */
size_t selector_bytes(const draft_model *dm);
MUST_USE error_code selector_load(model_drafter *md, error_info *err);
/* As proposal_pick_row. */
MUST_USE error_code selector_pick(const model_drafter *md, proposal *p, size_t item, size_t row,
                                  error_info *err);

/* chain.c and block.c: the verb `propose`. */
MUST_USE error_code chain_propose(drafter *d, const draft_job *jobs, size_t n_jobs,
                                  error_info *err);
MUST_USE error_code block_propose(drafter *d, const draft_job *jobs, size_t n_jobs,
                                  error_info *err);
