/* block.c: draft models that draft a whole block in one step: DFlash, and DFlash2 and DSpark,
 * which then correct each row for the token before it. A block's rows are never kept. */
#include "base/fp.h"
#include "draft/learned/parts.h"

static exec_item block_item(const model_drafter *md, const proposal *p, ledger_entry *entries) {
    const draft_model *dm = md->dm;
    exec_item item = draft_cache_item(md, p->job, 1, entries);
    for (size_t i = 1; i < dm->block_rows; i++) {
        entries[i] = dm->mask_token;
    }
    item.rows.end = item.rows.begin + dm->block_rows;
    item.wants_best =
        (dm->kind == DRAFT_MODEL_DFLASH || md->ex->adds_logits) && job_wants_best(md, p->job);
    item.wants_best |= dm->selector.n_candidates > 0 && md->ex->verbs->best != NULL;
    item.holds_logits = md->ex->adds_logits;
    /* A few more rows of the head cost a device less than a graph for each depth. */
    item.n_logits = item.wants_best ? draft_model_longest_draft(dm) : p->max_tokens;
    item.n_ignored = dm->block_rows - !dm->anchor_predicts - item.n_logits;
    return item;
}

static error_code pick_plain(model_drafter *md, size_t n_proposals, error_info *err) {
    for (size_t i = 0; i < n_proposals; i++) {
        for (size_t row = 0; proposal_goes_on(&md->proposals[i]); row++) {
            TRY((md->dm->selector.n_candidates > 0 ? selector_pick : proposal_pick_row)(
                md, &md->proposals[i], i, row, err));
        }
    }
    return ERROR_NONE;
}

static void keep_outputs(model_drafter *md, size_t n_proposals) {
    const size_t n_logits = md->ex->n_vocab;
    const size_t width = draft_model_extra_width(md->dm);
    for (size_t i = 0, output = 0; i < n_proposals; i++) {
        md->proposals[i].first_output = output;
        for (size_t row = 0; row < md->items[i].n_logits; row++, output++) {
            if (!md->ex->adds_logits) {
                memcpy(md->block_logits + output * n_logits, md->ex->verbs->logits(md->ex, i, row),
                       n_logits * sizeof(float));
            }
            if (width > 0) {
                memcpy(md->extras + output * width, md->ex->verbs->extra(md->ex, i, row),
                       width * sizeof(float));
            }
        }
    }
}

ledger_entry proposal_entry_before(const model_drafter *md, const proposal *p, size_t row) {
    const ledger *l = p->job->ledger;
    return model_drafter_known_entry(md, row > 0 ? p->job->out->tokens[row - 1]
                                                 : ledger_entries(l)[anchor_index(l)]);
}

static size_t list_corrections(model_drafter *md, size_t n_proposals, size_t row) {
    size_t n_items = 0;
    for (const proposal *p = md->proposals; p < md->proposals + n_proposals; p++) {
        if (proposal_goes_on(p)) {
            md->entries[n_items] = proposal_entry_before(md, p, row);
            md->items[n_items] = (exec_item){
                .rows = {0, 1},
                .entries = &md->entries[n_items],
                .n_logits = 1,
                .wants_best = md->ex->adds_logits && job_wants_best(md, p->job),
                .pass = PASS_STATELESS,
                .holds_logits = md->ex->adds_logits,
                .held_row = p->first_output + row,
                .inputs = md->extras + (p->first_output + row) * draft_model_extra_width(md->dm)};
            n_items++;
        }
    }
    return n_items;
}

static void add(const float *restrict terms, size_t n, float *restrict sums) {
    enum { UNIT = 8 }; /* a constant count is vectorised */
    size_t i = 0;
    for (; i + UNIT <= n; i += UNIT) {
        for (size_t j = 0; j < UNIT; j++) {
            sums[i + j] += terms[i + j];
        }
    }
    for (; i < n; i++) {
        sums[i] += terms[i];
    }
}

static error_code pick_corrected(model_drafter *md, proposal *p, size_t item, size_t row,
                                 error_info *err) {
    const float chance = p->chance;
    if (md->ex->adds_logits) {
        TRY(proposal_pick_row(md, p, item, 0, err));
    } else {
        float *logits = md->block_logits + (p->first_output + row) * md->ex->n_vocab;
        add(md->ex->verbs->logits(md->ex, item, 0), md->ex->n_vocab, logits);
        TRY(proposal_pick(md, p, logits, err));
    }
    if (md->dm->prog->passes[PASS_STATELESS].extra.width > 0) {
        const double logit = *md->ex->verbs->extra(md->ex, item, 0);
        p->job->out->confidences[row] = (float)(1 / (1 + fp_exp(-logit)));
        p->chance = chance * p->job->out->confidences[row];
    }
    return ERROR_NONE;
}

static error_code run_corrections(model_drafter *md, size_t n_proposals, error_info *err) {
    keep_outputs(md, n_proposals);
    for (size_t row = 0, n_items = 0; (n_items = list_corrections(md, n_proposals, row)) > 0;
         row++) {
        TRY(md->ex->verbs->step(md->ex, md->items, n_items, NULL, NULL, err));
        size_t item = 0;
        for (proposal *p = md->proposals; p < md->proposals + n_proposals; p++) {
            if (proposal_goes_on(p)) {
                TRY(pick_corrected(md, p, item++, row, err));
            }
        }
    }
    return ERROR_NONE;
}

static error_code run_blocks(model_drafter *md, size_t n_proposals, error_info *err) {
    for (size_t i = 0; i < n_proposals; i++) {
        md->items[i] = block_item(md, &md->proposals[i], md->entries + i * md->dm->block_rows);
    }
    TRY(md->ex->verbs->step(md->ex, md->items, n_proposals, NULL, NULL, err));
    return md->dm->kind == DRAFT_MODEL_DSPARK ? run_corrections(md, n_proposals, err)
                                              : pick_plain(md, n_proposals, err);
}

error_code block_propose(drafter *d, const draft_job *jobs, size_t n_jobs, error_info *err) {
    model_drafter *md = (model_drafter *)d;
    size_t n_proposals = 0;
    error_code code = proposals_open(md, jobs, n_jobs, 0, &n_proposals, err);
    if (code == ERROR_NONE && n_proposals > 0) {
        code = run_blocks(md, n_proposals, err);
    }
    proposals_close(md, n_proposals);
    return code;
}
