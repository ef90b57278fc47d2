/* request.h: one request: what it asks for, its ledger, and how rows of logits become its events.
 *
 * Its caller and the engine each own it once. After submission, only the first group of fields is
 * touched outside the engine's thread. */
#pragma once
#include <stdatomic.h>

#include "cache/tree/prefix_tree.h"
#include "draft/control/request_drafts.h"
#include "engine/event_queue.h"
#include "engine/prompt_images.h"
#include "engine/turns.h"
#include "exec/executor.h"
#include "sample/reply_text.h"
#include "sample/sampler.h"
#include "tokenizer/tokenizer.h"

/* What all requests of an engine are checked against. It outlives them. */
typedef struct {
    const char *model_path; /* or NULL */
    const tokenizer *tok;
    size_t n_vocab;
    size_t context_tokens;
    size_t n_slots;
    token_list end_tokens;
    token_list suppressed_tokens;
    token_index *token_index;
    turn_starts turn_starts;
    const image_encoder *encoder; /* or NULL */
} request_rules;

typedef struct {
    prefix_branch_point superseded; /* the branch of the cache that it takes the place of */
    size_t n_identifying;           /* a forecast that shares these is of the same conversation */
    uint64_t due_ns;                /* 0: at once. Until the engine has it, the delay */
    uint64_t n_earlier_requests;
    size_t n_resumed;
} forecast_terms;

struct ls_request {
    ls_engine *engine;
    event_queue *events;
    atomic_int n_owners;
    atomic_bool is_cancelled;

    const request_rules *rules;
    ledger_scope scope;
    uint64_t group;
    size_t context_tokens;
    size_t max_tokens;
    size_t max_reused_tokens;
    size_t n_top;
    bool wants_logprobs, wants_drawn_logprobs;
    bool shows_control;
    bool shifts_context;
    size_t n_keep;
    size_t named_slot;
    size_t max_draft_tokens;
    turn_starts turn_starts;

    bool is_restored; /* from a slot's file, so it lacks its images */
    bool is_forecast; /* precompute.h */
    forecast_terms forecast;

    ledger *ledger;
    prompt_images images;
    size_t n_given; /* entries that the ledger began with: the prompt, or what a shift kept */
    constraint *constraint; /* or NULL */
    sampler *sampler;
    reply_text *text;
    request_drafts drafts;
    size_t next_scored; /* prompt entries [next_scored, n_prompt) are still to be scored */
    ls_usage usage;
    bool has_started;
    uint64_t started_ns;
    ls_finish finish;
    error_code failure_code;
    error_info failure;

    /* A draw that needs more work keeps its row's logits. Meanwhile no entry is pending. */
    bool is_drawing;
    float *drawn_logits; /* [n_vocab]; NULL without a constraint */
    /* The batcher's. */
    uint64_t sampling_ns;        /* in its latest step */
    uint64_t row_sampling_ns[2]; /* in its latest two that had rows */
    uint64_t last_turn;
    bool sits_out; /* this step */

    /* The scheduler's. */
    ls_request *previous, *next;
    uint64_t rank;     /* in order of first start, which a pause for memory keeps; or 0 */
    bool lacks_memory; /* it waits until a running request of a lower rank has left */
    /* It waits until this running request has computed the `n_provided` entries that they share. */
    ls_request *provider;
    size_t n_provided;

    /* Set while it runs. */
    exec_sequence *sequence;
    size_t n_shared; /* entries whose state the prefix tree may hold too */
    prefix_turn turn;
    checkpoint_places places;
    size_t next_place; /* the first that the sequence has not reached */
    size_t n_awaited;  /* a waiting request wants a checkpoint at this count; or SIZE_MAX */
    unsigned n_failed_steps;
    size_t n_supplied_runs; /* the first, which are computed or have their rows for this step */
    uint64_t image_turn;    /* when an image was last encoded for it */
};

/* Any thread. A prompt that does not fit is ERROR_LIMIT. */
MUST_USE error_code request_create(const request_rules *rules, const ls_request_options *options,
                                   bool is_restored, ls_request **out, error_info *err);
void request_disown(ls_request *r); /* the second call destroys it */

/* The most entries that may come from the cache: rows whose logits are wanted must run. */
size_t request_reuse_limit(const ls_request *r);
/* The first row whose logits are wanted; so are those of all later rows. SIZE_MAX if none. */
size_t request_first_logit_row(const ls_request *r);
size_t request_computed_count(const ls_request *r);
/* The count that a step of its prompt must not pass, for an image's rows or a checkpoint, if it
 * may take `n_passed` checkpoints on its way. */
size_t request_next_stop(const ls_request *r, size_t n_passed);
bool request_awaits_image(const ls_request *r); /* its next entry has no rows yet */
/* Where an image's rows see each other, a step takes a run whole. So its fewest rows are these,
 * which are otherwise one, and it ends at `end` only if that cuts no run, or else before that. */
ledger_range request_fewest_rows(const ls_request *r);
size_t request_step_end(const ls_request *r, size_t end);
/* An item for pending entries, without logits. */
exec_item request_item(const ls_request *r, ledger_range rows);
bool request_takes_best(const ls_request *r); /* of a row's logits, in place of all */
bool request_is_decoding(const ls_request *r);
bool request_is_held_back(const ls_request *r); /* by events that go unread */

/* It has got a sequence, with `n_reused` entries from the cache. */
void request_start(ls_request *r, size_t n_reused, uint64_t now_ns);
void request_set_supplied(ls_request *r, size_t n_runs);
void request_report_encoding(ls_request *r, float share, uint64_t now_ns);
/* Scores or samples from the rows that a step gave `item`, and returns how many of them to commit.
 * Sampling ends at the first draft that is wrong, at a draw that needs more work, or when the
 * request finishes. */
size_t request_take_rows(ls_request *r, const exec_item *item, size_t item_index, executor *ex,
                         logit_row *row, uint64_t now_ns);
/* Gives the unfinished draw one more allowance of work. */
void request_resume_draw(ls_request *r, logit_row *row, uint64_t now_ns);
/* The context is full, and the reply goes on after a shift. */
bool request_needs_shift(const ls_request *r);
/* Replaces the ledger of a request that has no sequence with a shorter one. */
MUST_USE error_code request_shift(ls_request *r, error_info *err);
void request_fail(ls_request *r, error_code code, const error_info *cause);
void request_send_last_event(ls_request *r);

/* Starts as {0}. A request is on one list at a time. */
typedef struct {
    ls_request *first, *last;
    size_t count;
} request_list;

void request_list_insert(request_list *list, ls_request *r, ls_request *before); /* NULL: last */
void request_list_remove(request_list *list, ls_request *r);
