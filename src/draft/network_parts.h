/* network_parts.h: what the files of the network drafter share.
 *
 * A state holds one row for each entry of a range of its ledger, and row 0 is the range's first.
 * Where that range begins depends on the ledger's length alone, and a row on the entries alone, so
 * a draft is the same however the state came to be. Engine thread only. */
#pragma once
#include "draft/network_drafter.h"

typedef struct network_state network_state;

struct network_state {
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
    network_state *older;
};

/* A job's part in the steps of one proposal. */
typedef struct {
    const draft_job *job;
    network_state *state;
    size_t max_tokens;
    size_t next_row;
    size_t first_output; /* among the block's rows of logits */
    float chance;        /* that all its drafts so far are accepted */
} network_lane;

typedef struct {
    drafter base;
    const draft_model *net;
    executor *ex;
    size_t n_vocab;    /* the target's */
    size_t n_embedded; /* tokens that the network can take in */
    size_t window;     /* the most entries that a state holds before the anchor */
    network_state *newest;

    network_lane *lanes;   /* [max_sequences] */
    exec_item *items;      /* likewise */
    ledger_entry *entries; /* [max_step_rows] */
    float *extras;         /* [max_step_logits][the width of PASS_FULL's extra] */
    float *block_logits;   /* DSpark: [max_step_logits][the network's logits] */
    float *spread_logits;  /* [n_vocab] */
} network_drafter;

static inline bool network_has_blocks(const draft_model *net) {
    return net->kind == DRAFT_MODEL_DFLASH || net->kind == DRAFT_MODEL_DSPARK;
}

static inline bool network_has_pass(const draft_model *net, pass_kind kind) {
    return net->prog->passes[kind].op_begin < net->prog->passes[kind].op_end;
}

static inline size_t network_extra_width(const draft_model *net) {
    return net->prog->passes[PASS_FULL].extra.width;
}

static inline size_t network_anchor_index(const ledger *l) {
    return ledger_count(l) - 1;
}

/* network_state.c: the drafter's verbs of the same names. */
MUST_USE error_code network_state_create(drafter *d, const ledger *l, draft_state **out,
                                         error_info *err);
void network_state_destroy(drafter *d, draft_state *base, const ledger *l);
void network_state_reset(drafter *d, draft_state *state);
void network_state_share(drafter *d, const draft_job *job);
size_t network_state_backlog(const drafter *d, const draft_job *job);
MUST_USE error_code network_state_catch_up(drafter *d, const draft_job *job, size_t max_entries,
                                           error_info *err);
void network_state_forget_scope(drafter *d, ledger_scope scope);
void network_state_drop_parked(network_drafter *nd);
/* Catches up with all but at most `max_left` entries before the anchor, and reserves those and
 * `n_more` rows. A job that has no room, or no row to draft from, is not ready. */
MUST_USE error_code network_state_prepare(network_drafter *nd, const draft_job *job,
                                          size_t max_left, size_t n_more, bool *is_ready,
                                          error_info *err);
MUST_USE error_code network_state_reserve(network_drafter *nd, network_state *state, size_t n_more,
                                          error_info *err);
/* An item for the next entries of the ledger. `entries` gets them, as the network can take them. */
exec_item network_state_item(const network_drafter *nd, const draft_job *job, size_t n_entries,
                             ledger_entry *entries);
void network_state_commit(network_drafter *nd, network_state *state, size_t n_rows);

/* network_drafter.c */
ledger_entry network_known_entry(const network_drafter *nd, ledger_entry entry);
/* Gives a lane to each job that is ready, with at most `max_backlog` entries left before its
 * anchor. Catching up uses `entries` and `items`, so a step's own are made after this. */
MUST_USE error_code network_open_lanes(network_drafter *nd, const draft_job *jobs, size_t n_jobs,
                                       size_t max_backlog, size_t *n_lanes, error_info *err);
/* Appends to the lane's draft the token that the network's logits give. */
MUST_USE error_code network_pick(const network_drafter *nd, network_lane *lane, const float *logits,
                                 error_info *err);
/* Whether one more token is worth making. */
bool network_lane_goes_on(const network_lane *lane);
/* Gives back what the lanes have reserved, with the rows of their drafts. */
void network_end_lanes(network_drafter *nd, size_t n_lanes);

/* network_chain.c and network_block.c: the verb `propose`. */
MUST_USE error_code network_chain_propose(drafter *d, const draft_job *jobs, size_t n_jobs,
                                          error_info *err);
MUST_USE error_code network_block_propose(drafter *d, const draft_job *jobs, size_t n_jobs,
                                          error_info *err);
