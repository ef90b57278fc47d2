/* control.h: which drafter guesses for each sequence in a step, and how much of it is verified.
 *
 * It aims at the most expected tokens for the time, the drafters' own included. Drafting nothing is
 * a normal choice. Engine thread only, but for `describe`. After creation it allocates only through
 * a drafter that starts a state or catches up. */
#pragma once
#include "draft/control/choice.h"
#include "draft/control/request_drafts.h"

typedef struct draft_control draft_control;

typedef struct {
    drafter_list drafters; /* borrowed */
    size_t n_vocab;
    size_t max_sequences;
    size_t max_drafts; /* of one step, over all its sequences */
    /* The last drafter that can always catches up and drafts in full, and all of it is verified. */
    bool is_fixed;
    uint64_t (*now_ns)(void *context);
    void *context;
    executor *ex; /* the target's, whose ways bear on what a step costs; or NULL */
} draft_control_options;

MUST_USE error_code draft_control_create(const draft_control_options *options, draft_control **out,
                                         error_info *err);
void draft_control_destroy(draft_control *c); /* after all requests have left */

/* For the requests of a step, those in their prompts too. They get at most `max_drafts` in all. */
void draft_control_propose(draft_control *c, request_drafts *const *requests, size_t n_requests,
                           size_t max_drafts);
/* The step that is about to be observed took longer than its like will. */
void draft_control_note_cold_step(draft_control *c);
/* The step has run, with these of its requests and `n_rows` in all, and their ledgers have its
 * tokens.
 */
void draft_control_observe(draft_control *c, request_drafts *const *requests, size_t n_requests,
                           size_t n_rows, uint64_t duration_ns);
/* The request stops running, for good if `is_over`. Its ledger is still whole. */
void draft_control_leave(draft_control *c, request_drafts *request, bool is_over);

/* Has every drafter drop what it has kept of the scope's finished requests. */
void draft_control_forget(draft_control *c, ledger_scope scope);

/* As ls_drafters_describe. Any thread. */
size_t draft_control_describe(draft_control *c, ls_drafter_info *out);
