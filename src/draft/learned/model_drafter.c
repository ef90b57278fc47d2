/* model_drafter.c: the model drafter's sizes, and the way from its logits to a draft. */
#include "base/mem.h"
#include "draft/learned/parts.h"

#include <math.h>

enum { MAX_CHAIN_TOKENS = 32, CATCH_UP_ROWS = 256 };

const char *model_drafter_name(draft_model_kind kind) {
    static const char *const names[] = {
        [DRAFT_MODEL_STANDALONE] = "draft-simple", [DRAFT_MODEL_MTP] = "draft-mtp",
        [DRAFT_MODEL_EAGLE3] = "draft-eagle3",     [DRAFT_MODEL_ASSISTANT] = "draft-mtp",
        [DRAFT_MODEL_DFLASH] = "draft-dflash",     [DRAFT_MODEL_DSPARK] = "draft-dspark",
    };
    return names[kind];
}

size_t draft_model_longest_draft(const draft_model *dm) {
    return draft_model_has_blocks(dm)
               ? size_min(dm->block_rows - !dm->anchor_predicts, DRAFT_MAX_TOKENS)
               : size_min(MAX_CHAIN_TOKENS, size_div_up(dm->max_tokens, 4));
}

/* The rows that a proposal needs from the anchor on. */
static size_t rows_ahead(const draft_model *dm) {
    return draft_model_has_blocks(dm) ? dm->block_rows : draft_model_longest_draft(dm);
}

static size_t window_of(const model_drafter_options *options) {
    const draft_model *dm = options->dm;
    const size_t n_asked = options->context_tokens > 0 ? options->context_tokens : SIZE_MAX;
    const size_t n_placed = dm->max_tokens - size_min(dm->max_tokens, rows_ahead(dm));
    return size_max(size_min(size_min(n_asked, n_placed), options->target.context_tokens), 1);
}

exec_limits model_drafter_limits(const model_drafter_options *options,
                                 size_t one_checkpoint_bytes) {
    const draft_model *dm = options->dm;
    const size_t n_running = options->target.max_sequences;
    const size_t n_ahead = n_running * rows_ahead(dm);
    exec_limits limits = options->target;
    limits.max_sequences = 2 * n_running; /* the rest are for parked states */
    limits.max_step_logits =
        n_running * (draft_model_has_blocks(dm) ? draft_model_longest_draft(dm) : 1);
    limits.max_step_logits = size_max(limits.max_step_logits, limits.max_sequences);
    limits.max_step_rows = size_max(size_min(limits.max_step_rows, CATCH_UP_ROWS),
                                    size_max(n_ahead, limits.max_step_logits));
    if (dm->kind != DRAFT_MODEL_ASSISTANT) {
        limits.context_tokens =
            size_min(limits.context_tokens, n_running * window_of(options)) + n_ahead;
    }
    limits.checkpoint_bytes = limits.max_sequences * one_checkpoint_bytes;
    /* Some drafters' keys and values overflow F16. */
    limits.key_type = limits.value_type = CACHE_BF16;
    limits.resident_bytes = 0;
    return limits;
}

static size_t block_logit_count(const draft_model *dm, const exec_limits *limits) {
    return dm->kind == DRAFT_MODEL_DSPARK ? limits->max_step_logits * dm->prog->logits.width : 0;
}

size_t model_drafter_bytes(const model_drafter_options *options) {
    const exec_limits limits = model_drafter_limits(options, 0);
    return (limits.max_step_logits * draft_model_extra_width(options->dm) +
            block_logit_count(options->dm, &limits) + options->n_vocab) *
               sizeof(float) +
           selector_bytes(options->dm);
}

/* A target's vocabulary may be padded further than a draft model's. */
ledger_entry model_drafter_known_entry(const model_drafter *md, ledger_entry entry) {
    return entry < md->n_embedded ? entry : 0;
}

static const float *in_target_order(const model_drafter *md, const float *logits) {
    const size_t n_logits = md->ex->n_vocab;
    const uint32_t *tokens = md->dm->tokens_of_logits;
    if (tokens == NULL) {
        return n_logits >= md->n_vocab
                   ? logits
                   : memcpy(md->spread_logits, logits, n_logits * sizeof *logits);
    }
    for (size_t i = 0; i < n_logits; i++) {
        md->spread_logits[tokens[i]] = logits[i];
    }
    return md->spread_logits;
}

error_code proposals_open(model_drafter *md, const draft_job *jobs, size_t n_jobs,
                          size_t max_backlog, size_t *n_proposals, error_info *err) {
    const size_t n_rows = draft_model_has_blocks(md->dm) ? md->dm->block_rows : 1;
    for (const draft_job *job = jobs; job < jobs + n_jobs; job++) {
        bool is_ready = false;
        if (md->dm->kind == DRAFT_MODEL_ASSISTANT) {
            is_ready = anchor_index(job->ledger) > 0; /* it needs only a feature */
        } else {
            TRY(draft_cache_prepare(md, job, max_backlog, n_rows, &is_ready, err));
        }
        if (is_ready) {
            md->proposals[(*n_proposals)++] = (proposal){
                .job = job,
                .state = (draft_cache *)job->state,
                .max_tokens = size_min(job->max_tokens, draft_model_longest_draft(md->dm)),
                .chance = 1};
        }
    }
    return ERROR_NONE;
}

error_code proposal_pick(const model_drafter *md, proposal *p, const float *logits,
                         error_info *err) {
    const draft *out = p->job->out;
    TRY(p->job->pick(p->job, in_target_order(md, logits), err));
    p->chance *= out->confidences[out->n_tokens - 1];
    return ERROR_NONE;
}

bool model_drafter_name_as_target(const model_drafter *md, best_logits *best) {
    const uint32_t *tokens = md->dm->tokens_of_logits;
    const size_t n_given = best->count;
    best->count = 0;
    for (size_t i = 0; i < n_given; i++) {
        best->tokens[best->count] = tokens != NULL ? tokens[best->tokens[i]] : best->tokens[i];
        best->logits[best->count] = best->logits[i];
        best->count += best->tokens[best->count] < md->n_vocab;
    }
    return best->count > 0;
}

error_code proposal_pick_row(const model_drafter *md, proposal *p, size_t item, size_t index,
                             error_info *err) {
    executor *ex = md->ex;
    best_logits best;
    if (job_wants_best(md, p->job) && ex->verbs->best(ex, item, index, &best) &&
        model_drafter_name_as_target(md, &best)) {
        TRY(p->job->pick_among(p->job, &best, err));
        p->chance *= p->job->out->confidences[p->job->out->n_tokens - 1];
        return ERROR_NONE;
    }
    const float *logits = ex->verbs->logits(ex, item, index);
    return logits != NULL ? proposal_pick(md, p, logits, err)
                          : error_set(err, ERROR_IO, "a device was lost during the step");
}

bool proposal_goes_on(const proposal *p) {
    const size_t n_tokens = p->job->out->n_tokens;
    return n_tokens == 0 || (n_tokens < p->max_tokens && p->chance >= p->job->min_chance);
}

void proposals_close(model_drafter *md, size_t n_proposals) {
    for (size_t i = 0; i < n_proposals; i++) {
        if (md->proposals[i].state->sequence != NULL) {
            draft_cache_commit(md, md->proposals[i].state, 0);
        }
    }
}

static void destroy(drafter *d) {
    model_drafter *md = (model_drafter *)d;
    draft_cache_drop_parked(md);
    ASSERT(md->newest == NULL);
    mem_free(md->proposals);
    mem_free(md->items);
    mem_free(md->entries);
    mem_free(md->extras);
    mem_free(md->block_logits);
    mem_free(md->spread_logits);
    mem_free(md->predecessors);
    mem_free(md->successors);
    mem_free(md);
}

static error_code propose(drafter *d, const draft_job *jobs, size_t n_jobs, error_info *err) {
    for (size_t i = 0; i < n_jobs; i++) {
        ASSERT(ledger_range_count(ledger_pending(jobs[i].ledger)) == 1);
    }
    const bool has_blocks = draft_model_has_blocks(((model_drafter *)d)->dm);
    return (has_blocks ? block_propose : chain_propose)(d, jobs, n_jobs, err);
}

static const drafter_verbs VERBS = {
    .destroy = destroy,
    .state_create = draft_cache_create,
    .state_destroy = draft_cache_destroy,
    .reset = draft_cache_reset,
    .forget = draft_cache_forget_scope,
    .backlog = draft_cache_backlog,
    .catch_up = draft_cache_catch_up,
    .propose = propose,
    .share = draft_cache_share,
};

static size_t embedded_count(const draft_model *dm) {
    const program *prog = dm->prog;
    const tensor_info *table = dm->selector.predecessors;
    size_t n_tokens = table != NULL ? table->dims[1] : SIZE_MAX;
    for (const op *o = prog->ops; o < prog->ops + prog->n_ops; o++) {
        if (o->kind == OP_EMBED) {
            n_tokens = size_min(n_tokens, o->embed.tokens->dims[1]);
        }
    }
    return n_tokens;
}

error_code model_drafter_create(const model_drafter_options *options, executor *ex, drafter **out,
                                error_info *err) {
    const draft_model *dm = options->dm;
    const exec_limits *limits = &ex->limits;
    model_drafter *md = mem_alloc(1, sizeof *md);
    if (md == NULL) {
        return error_memory(err);
    }
    *md = (model_drafter){
        .base = {.verbs = &VERBS,
                 .name = model_drafter_name(dm->kind),
                 .max_tokens = draft_model_longest_draft(dm)},
        .dm = dm,
        .ex = ex,
        .n_vocab = options->n_vocab,
        .n_embedded = embedded_count(dm),
        .window = window_of(options),
        .proposals = mem_alloc(limits->max_sequences, sizeof *md->proposals),
        .items = mem_alloc(limits->max_sequences, sizeof *md->items),
        .entries = mem_alloc(limits->max_step_rows, sizeof *md->entries),
        .extras =
            mem_alloc(limits->max_step_logits * draft_model_extra_width(dm) + 1, sizeof(float)),
        .block_logits = mem_alloc(block_logit_count(dm, limits) + 1, sizeof(float)),
        .spread_logits = mem_alloc(options->n_vocab, sizeof(float)),
    };
    if (md->proposals == NULL || md->items == NULL || md->entries == NULL || md->extras == NULL ||
        md->block_logits == NULL || md->spread_logits == NULL) {
        destroy(&md->base);
        return error_memory(err);
    }
    const error_code code = selector_load(md, err);
    if (code != ERROR_NONE) {
        destroy(&md->base);
        return code;
    }
    for (size_t token = 0; token < options->n_vocab; token++) {
        md->spread_logits[token] = -INFINITY;
    }
    *out = &md->base;
    return ERROR_NONE;
}
