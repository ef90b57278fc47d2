/* warm_up.c: a short prompt, a draft of each drafter, and a step of each usual depth. */
#include "engine/warm_up.h"

#include "draft/control/depth.h"

/* Backends pick other kernels for each number of rows up to about the first. */
enum { MAX_VERIFIED_ROWS = 16, PROMPT_ROWS = 24, DRAFTED_TOKENS = 2 };

static const ledger_entry ENTRIES[PROMPT_ROWS + 1] = {0};

static error_code run(executor *ex, const exec_item *item, size_t n_kept, error_info *err) {
    TRY(ex->verbs->reserve(ex, item->sequence, item->rows.end, err));
    const error_code code = ex->verbs->step(ex, item, 1, NULL, NULL, err);
    ex->verbs->commit(ex, item->sequence, code == ERROR_NONE ? n_kept : 0);
    return code;
}

static error_code pick_any(const draft_job *job) {
    job->out->confidences[job->out->n_tokens] = 1;
    job->out->tokens[job->out->n_tokens++] = 0;
    return ERROR_NONE;
}

static error_code pick(const draft_job *job, const float *logits, error_info *err) {
    (void)logits;
    (void)err;
    return pick_any(job);
}

static error_code pick_among(const draft_job *job, const best_logits *best, error_info *err) {
    (void)best;
    (void)err;
    return pick_any(job);
}

/* A drafter's faults are left to the first request, where they are handled. */
static void run_drafter(drafter *d, const ledger *l, const exec_sequence *sequence) {
    draft out = {0};
    draft_job job = {.ledger = l,
                     .source = sequence,
                     .max_tokens = size_min(DRAFTED_TOKENS, d->max_tokens),
                     .pick = pick,
                     .pick_among = pick_among,
                     .out = &out};
    error_info err;
    if (d->is_free || d->max_tokens == 0 ||
        d->verbs->state_create(d, l, &job.state, &err) != ERROR_NONE) {
        return;
    }
    d->verbs->propose(d, &job, 1, &err);
    d->verbs->reset(d, job.state);
    d->verbs->state_destroy(d, job.state, l);
}

static error_code run_all(executor *ex, exec_sequence *sequence, const drafter_list *drafters,
                          size_t max_rows, error_info *err) {
    const size_t n_prompt = size_min(PROMPT_ROWS, ex->limits.max_step_rows);
    exec_item item = {.sequence = sequence, .rows = {0, n_prompt}, .entries = ENTRIES};
    TRY(run(ex, &item, n_prompt, err));
    ledger *l = NULL;
    TRY(ledger_create(ENTRIES, n_prompt + 1, n_prompt + 1 + DRAFTED_TOKENS, &l, err));
    ledger_commit(l, n_prompt);
    for (size_t i = 0; i < drafters->count; i++) {
        run_drafter(drafters->items[i], l, sequence);
    }
    ledger_destroy(l);
    item.wants_best = true;
    item.earlier = earlier_than(ENTRIES, n_prompt);
    for (item.n_logits = 1; item.n_logits <= max_rows; item.n_logits++) {
        item.rows = (ledger_range){n_prompt, n_prompt + item.n_logits};
        item.n_drafts = item.n_logits - 1;
        TRY(depth_is_usual_rows(item.n_logits) ? run(ex, &item, 0, err) : ERROR_NONE);
    }
    return ERROR_NONE;
}

error_code warm_up(executor *ex, const drafter_list *drafters, size_t max_draft_tokens,
                   error_info *err) {
    if (!ex->keeps_graphs || ex->limits.context_tokens < PROMPT_ROWS + MAX_VERIFIED_ROWS) {
        return ERROR_NONE;
    }
    const size_t n_rows = 1 + (drafters->count > 0 ? max_draft_tokens : 0);
    const size_t max_rows =
        size_min(size_min(n_rows, MAX_VERIFIED_ROWS), ex->limits.max_step_logits);
    exec_sequence *sequence = NULL;
    TRY(ex->verbs->sequence_create(ex, &sequence, err));
    const error_code code = run_all(ex, sequence, drafters, max_rows, err);
    ex->verbs->sequence_destroy(ex, sequence);
    return code;
}
