/* chain.c: one token at a time, from standalone models, MTP, EAGLE-3 and assistants.
 *
 * The first step takes in the backlog and the anchor, and is kept. The rows of drafts never are:
 * those that pass come back as backlog, then with the target's own features. */
#include "draft/learned/parts.h"

/* From this many entries on, a pass that only caches them saves more than a step costs. */
enum { CONTEXT_PASS_ROWS = 8 };

static bool has_state(const model_drafter *md) {
    return md->dm->kind != DRAFT_MODEL_ASSISTANT;
}

static float *carried_by(const model_drafter *md, const proposal *p) {
    return md->extras + (size_t)(p - md->proposals) * draft_model_extra_width(md->dm);
}

static exec_item anchor_item(model_drafter *md, const draft_job *job, ledger_entry *entries) {
    if (has_state(md)) {
        return draft_cache_item(md, job, draft_cache_backlog(&md->base, job) + 1, entries);
    }
    const size_t anchor = anchor_index(job->ledger);
    entries[0] = model_drafter_known_entry(md, ledger_entries(job->ledger)[anchor]);
    return (exec_item){.rows = {anchor, anchor + 1},
                       .entries = entries,
                       .source = job->source,
                       .first_feature = anchor - 1};
}

static error_code open_chains(model_drafter *md, const draft_job *jobs, size_t n_jobs,
                              size_t *n_proposals, error_info *err) {
    size_t max_rows = md->ex->limits.max_step_rows / n_jobs;
    if (draft_model_has_pass(md->dm, PASS_CONTEXT)) {
        max_rows = size_min(max_rows, CONTEXT_PASS_ROWS);
    }
    TRY(proposals_open(md, jobs, n_jobs, max_rows - 1, n_proposals, err));
    for (size_t i = 0; i < *n_proposals; i++) {
        md->items[i] = anchor_item(md, md->proposals[i].job, md->entries + i * max_rows);
        md->items[i].n_logits = 1;
        md->items[i].wants_best = job_wants_best(md, md->proposals[i].job);
    }
    return ERROR_NONE;
}

static error_code read_row(model_drafter *md, proposal *p, size_t item, error_info *err) {
    const size_t width = draft_model_extra_width(md->dm);
    if (width > 0) {
        memcpy(carried_by(md, p), md->ex->verbs->extra(md->ex, item, 0), width * sizeof(float));
    }
    p->next_row = has_state(md) ? md->items[item].rows.end : md->items[item].rows.begin;
    return proposal_pick_row(md, p, item, 0, err);
}

static error_code run_anchors(model_drafter *md, size_t n_proposals, error_info *err) {
    TRY(md->ex->verbs->step(md->ex, md->items, n_proposals, NULL, NULL, err));
    for (size_t i = 0; i < n_proposals; i++) {
        TRY(read_row(md, &md->proposals[i], i, err));
    }
    for (size_t i = 0; has_state(md) && i < n_proposals; i++) {
        draft_cache_commit(md, md->proposals[i].state, ledger_range_count(md->items[i].rows));
    }
    for (proposal *p = md->proposals; has_state(md) && p < md->proposals + n_proposals; p++) {
        const size_t n_rows = proposal_goes_on(p) ? p->max_tokens - 1 : 0;
        if (n_rows > 0 && draft_cache_reserve(md, p->state, n_rows, err) != ERROR_NONE) {
            p->max_tokens = 1;
        }
    }
    return ERROR_NONE;
}

static size_t list_drafts(model_drafter *md, size_t n_proposals) {
    size_t n_items = 0;
    for (const proposal *p = md->proposals; p < md->proposals + n_proposals; p++) {
        if (proposal_goes_on(p)) {
            const draft *so_far = p->job->out;
            const ledger *l = p->job->ledger;
            const earlier_entries earlier =
                earlier_after(earlier_than(ledger_entries(l), ledger_count(l)), so_far->tokens,
                              so_far->n_tokens - 1);
            md->entries[n_items] =
                model_drafter_known_entry(md, so_far->tokens[so_far->n_tokens - 1]);
            md->items[n_items] = (exec_item){.sequence = p->state->sequence,
                                             .rows = {p->next_row, p->next_row + 1},
                                             .entries = &md->entries[n_items],
                                             .n_logits = 1,
                                             .wants_best = job_wants_best(md, p->job),
                                             .earlier = earlier,
                                             .map = draft_cache_map(md, p->job),
                                             .source = p->job->source,
                                             .inputs = carried_by(md, p)};
            n_items++;
        }
    }
    return n_items;
}

static error_code run_chains(model_drafter *md, size_t n_proposals, error_info *err) {
    TRY(run_anchors(md, n_proposals, err));
    for (size_t n_items = 0; (n_items = list_drafts(md, n_proposals)) > 0;) {
        TRY(md->ex->verbs->step(md->ex, md->items, n_items, NULL, NULL, err));
        size_t item = 0;
        for (proposal *p = md->proposals; p < md->proposals + n_proposals; p++) {
            if (proposal_goes_on(p)) {
                TRY(read_row(md, p, item++, err));
            }
        }
    }
    return ERROR_NONE;
}

error_code chain_propose(drafter *d, const draft_job *jobs, size_t n_jobs, error_info *err) {
    model_drafter *md = (model_drafter *)d;
    size_t n_proposals = 0;
    error_code code = n_jobs > 0 ? open_chains(md, jobs, n_jobs, &n_proposals, err) : ERROR_NONE;
    if (code == ERROR_NONE && n_proposals > 0) {
        code = run_chains(md, n_proposals, err);
    }
    proposals_close(md, n_proposals);
    return code;
}
