/* selector.c: DFlash2's choice among a row's best logits, given the draft before it.
 *
 * It reads a few lines of its two tables for each draft, so it runs here for either executor, and
 * a device sends only what it sends for DFlash, and the row's extra. */
#include <math.h>

#include "base/mem.h"
#include "draft/learned/parts.h"
#include "program/op_table.h"

_Static_assert((int)MAX_CANDIDATES <= (int)MAX_BEST_LOGITS, "candidates are held as best logits");

static size_t table_bytes(const tensor_info *table) {
    return table != NULL ? op_tensor_bytes((op_tensor){table, true}) : 0;
}

size_t selector_bytes(const draft_model *dm) {
    return table_bytes(dm->selector.predecessors) + table_bytes(dm->selector.successors);
}

static error_code load_table(const tensor_info *table, uint8_t **out, error_info *err) {
    if (table == NULL) {
        return ERROR_NONE;
    }
    *out = mem_alloc(table_bytes(table), 1);
    return *out != NULL ? model_file_read_rows(table, 0, table->dims[1], *out, err)
                        : error_memory(err);
}

error_code selector_load(model_drafter *md, error_info *err) {
    TRY(load_table(md->dm->selector.predecessors, &md->predecessors, err));
    return load_table(md->dm->selector.successors, &md->successors, err);
}

static void look_up(const tensor_info *table, const uint8_t *rows, size_t token, float *out) {
    ASSERT(token < table->dims[1]);
    weight_format_of(table->type)
        ->decode(rows + token * weight_row_bytes(table->type, table->dims[0]), out, table->dims[0]);
}

/* Keeps the highest `limit`, highest first. NaN counts as the highest, so that it is noticed. */
static void offer(best_logits *best, size_t limit, uint32_t token, float logit) {
    size_t at = best->count;
    best->count = size_min(at + 1, limit);
    for (; at > 0 && !(logit <= best->logits[at - 1]) && !isnan(best->logits[at - 1]); at--) {
        if (at < limit) {
            best->tokens[at] = best->tokens[at - 1];
            best->logits[at] = best->logits[at - 1];
        }
    }
    if (at < limit) {
        best->tokens[at] = token;
        best->logits[at] = logit;
    }
}

static void offer_row(best_logits *best, size_t limit, const float *logits, size_t n_logits) {
    enum { UNIT = 32 }; /* a constant count is vectorised */
    for (size_t begin = 0; begin < n_logits; begin += UNIT) {
        int may_enter = best->count < limit || begin + UNIT > n_logits;
        if (!may_enter) {
            const float lowest = best->logits[limit - 1];
            for (size_t i = 0; i < UNIT; i++) {
                may_enter |= !(logits[begin + i] <= lowest);
            }
        }
        for (size_t i = begin; may_enter && i < size_min(begin + UNIT, n_logits); i++) {
            offer(best, limit, (uint32_t)i, logits[i]);
        }
    }
}

static error_code find_candidates(const model_drafter *md, size_t item, size_t row,
                                  best_logits *out, error_info *err) {
    executor *ex = md->ex;
    const size_t limit = md->dm->selector.n_candidates;
    best_logits sent;
    out->count = 0;
    if (ex->verbs->best != NULL && ex->verbs->best(ex, item, row, &sent) && sent.count >= limit) {
        for (size_t i = 0; i < sent.count; i++) {
            offer(out, limit, sent.tokens[i], sent.logits[i]);
        }
        return ERROR_NONE;
    }
    const float *logits = ex->verbs->logits(ex, item, row);
    if (logits == NULL) {
        return error_set(err, ERROR_IO, "a device was lost during the step");
    }
    offer_row(out, limit, logits, ex->n_vocab);
    return ERROR_NONE;
}

static error_code add_scores(const model_drafter *md, ledger_entry before, const float *extra,
                             best_logits *candidates, error_info *err) {
    const size_t rank = draft_model_extra_width(md->dm);
    float wanted[MAX_SELECTOR_RANK];
    float offered[MAX_SELECTOR_RANK];
    look_up(md->dm->selector.predecessors, md->predecessors, before, wanted);
    for (size_t c = 0; c < candidates->count; c++) {
        look_up(md->dm->selector.successors, md->successors, candidates->tokens[c], offered);
        float score = 0;
        for (size_t i = 0; i < rank; i++) {
            score += wanted[i] * extra[i] * offered[i];
        }
        candidates->logits[c] += score;
        if (!isfinite(candidates->logits[c])) {
            return error_set(err, ERROR_INTERNAL, "the drafter gave token %zu the score %g",
                             (size_t)candidates->tokens[c], (double)candidates->logits[c]);
        }
    }
    return ERROR_NONE;
}

static error_code pick(const model_drafter *md, const draft_job *job, const best_logits *candidates,
                       error_info *err) {
    if (job->pick_among != NULL && candidates->count > 0) {
        return job->pick_among(job, candidates, err);
    }
    for (size_t c = 0; c < candidates->count; c++) {
        md->spread_logits[candidates->tokens[c]] = candidates->logits[c];
    }
    const error_code code = job->pick(job, md->spread_logits, err);
    for (size_t c = 0; c < candidates->count; c++) {
        md->spread_logits[candidates->tokens[c]] = -INFINITY;
    }
    return code;
}

error_code selector_pick(const model_drafter *md, proposal *p, size_t item, size_t row,
                         error_info *err) {
    best_logits candidates;
    TRY(find_candidates(md, item, row, &candidates, err));
    model_drafter_name_as_target(md, &candidates);
    TRY(add_scores(md, proposal_entry_before(md, p, row), md->ex->verbs->extra(md->ex, item, row),
                   &candidates, err));
    TRY(pick(md, p->job, &candidates, err));
    p->chance *= p->job->out->confidences[row];
    return ERROR_NONE;
}
