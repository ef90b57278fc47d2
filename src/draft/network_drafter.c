/* network_drafter.c: the network drafter's sizes, and the way from its logits to a draft. */
#include "base/mem.h"
#include "draft/network_parts.h"

#include <math.h>

enum { MAX_CHAIN_TOKENS = 32, CATCH_UP_ROWS = 256 };

const char *network_drafter_name(draft_model_kind kind) {
    static const char *const names[] = {
        [DRAFT_MODEL_STANDALONE] = "draft-simple", [DRAFT_MODEL_MTP] = "draft-mtp",
        [DRAFT_MODEL_EAGLE3] = "draft-eagle3",     [DRAFT_MODEL_ASSISTANT] = "draft-mtp",
        [DRAFT_MODEL_DFLASH] = "draft-dflash",     [DRAFT_MODEL_DSPARK] = "draft-dspark",
    };
    return names[kind];
}

static size_t longest_draft(const draft_model *net) {
    return network_has_blocks(net)
               ? size_min(net->block_rows - !net->anchor_predicts, DRAFT_MAX_TOKENS)
               : size_min(MAX_CHAIN_TOKENS, size_div_up(net->max_tokens, 4));
}

/* The rows that a proposal needs from the anchor on. */
static size_t rows_ahead(const draft_model *net) {
    return network_has_blocks(net) ? net->block_rows : longest_draft(net);
}

static size_t window_of(const network_drafter_options *options) {
    const draft_model *net = options->net;
    const size_t n_asked = options->context_tokens > 0 ? options->context_tokens : SIZE_MAX;
    const size_t n_placed = net->max_tokens - size_min(net->max_tokens, rows_ahead(net));
    return size_max(size_min(size_min(n_asked, n_placed), options->target.context_tokens), 1);
}

exec_limits network_drafter_limits(const network_drafter_options *options,
                                   size_t one_checkpoint_bytes) {
    const draft_model *net = options->net;
    const size_t n_running = options->target.max_sequences;
    const size_t n_ahead = n_running * rows_ahead(net);
    exec_limits limits = options->target;
    limits.max_sequences = 2 * n_running; /* the rest are for parked states */
    limits.max_step_logits = n_running * (network_has_blocks(net) ? longest_draft(net) : 1);
    limits.max_step_logits = size_max(limits.max_step_logits, limits.max_sequences);
    limits.max_step_rows = size_max(size_min(limits.max_step_rows, CATCH_UP_ROWS),
                                    size_max(n_ahead, limits.max_step_logits));
    if (net->kind != DRAFT_MODEL_ASSISTANT) {
        limits.context_tokens =
            size_min(limits.context_tokens, n_running * window_of(options)) + n_ahead;
    }
    limits.checkpoint_bytes = limits.max_sequences * one_checkpoint_bytes;
    /* Some drafters' keys and values overflow F16. */
    limits.key_type = limits.value_type = CACHE_BF16;
    limits.resident_bytes = 0;
    return limits;
}

static size_t block_logit_count(const draft_model *net, const exec_limits *limits) {
    return net->kind == DRAFT_MODEL_DSPARK ? limits->max_step_logits * net->prog->logits.width : 0;
}

size_t network_drafter_bytes(const network_drafter_options *options) {
    const exec_limits limits = network_drafter_limits(options, 0);
    return (limits.max_step_logits * network_extra_width(options->net) +
            block_logit_count(options->net, &limits) + options->n_vocab) *
           sizeof(float);
}

/* A target's vocabulary may be padded further than a draft model's. */
ledger_entry network_known_entry(const network_drafter *nd, ledger_entry entry) {
    return entry < nd->n_embedded ? entry : 0;
}

static const float *in_target_order(const network_drafter *nd, const float *logits) {
    const size_t n_logits = nd->ex->n_vocab;
    const uint32_t *tokens = nd->net->tokens_of_logits;
    if (tokens == NULL) {
        return n_logits >= nd->n_vocab
                   ? logits
                   : memcpy(nd->spread_logits, logits, n_logits * sizeof *logits);
    }
    for (size_t i = 0; i < n_logits; i++) {
        nd->spread_logits[tokens[i]] = logits[i];
    }
    return nd->spread_logits;
}

error_code network_open_lanes(network_drafter *nd, const draft_job *jobs, size_t n_jobs,
                              size_t max_backlog, size_t *n_lanes, error_info *err) {
    const size_t n_rows = network_has_blocks(nd->net) ? nd->net->block_rows : 1;
    for (const draft_job *job = jobs; job < jobs + n_jobs; job++) {
        bool is_ready = false;
        if (nd->net->kind == DRAFT_MODEL_ASSISTANT) {
            is_ready = network_anchor_index(job->ledger) > 0; /* it needs only a feature */
        } else {
            TRY(network_state_prepare(nd, job, max_backlog, n_rows, &is_ready, err));
        }
        if (is_ready) {
            nd->lanes[(*n_lanes)++] =
                (network_lane){.job = job,
                               .state = (network_state *)job->state,
                               .max_tokens = size_min(job->max_tokens, longest_draft(nd->net)),
                               .chance = 1};
        }
    }
    return ERROR_NONE;
}

error_code network_pick(const network_drafter *nd, network_lane *lane, const float *logits,
                        error_info *err) {
    const draft *out = lane->job->out;
    TRY(lane->job->pick(lane->job, in_target_order(nd, logits), err));
    lane->chance *= out->confidences[out->n_tokens - 1];
    return ERROR_NONE;
}

bool network_lane_goes_on(const network_lane *lane) {
    const size_t n_tokens = lane->job->out->n_tokens;
    return n_tokens == 0 || (n_tokens < lane->max_tokens && lane->chance >= lane->job->min_chance);
}

void network_end_lanes(network_drafter *nd, size_t n_lanes) {
    for (size_t i = 0; i < n_lanes; i++) {
        if (nd->lanes[i].state->sequence != NULL) {
            network_state_commit(nd, nd->lanes[i].state, 0);
        }
    }
}

static void destroy(drafter *d) {
    network_drafter *nd = (network_drafter *)d;
    network_state_drop_parked(nd);
    ASSERT(nd->newest == NULL);
    mem_free(nd->lanes);
    mem_free(nd->items);
    mem_free(nd->entries);
    mem_free(nd->extras);
    mem_free(nd->block_logits);
    mem_free(nd->spread_logits);
    mem_free(nd);
}

static error_code propose(drafter *d, const draft_job *jobs, size_t n_jobs, error_info *err) {
    for (size_t i = 0; i < n_jobs; i++) {
        ASSERT(ledger_range_count(ledger_pending(jobs[i].ledger)) == 1);
    }
    const bool has_blocks = network_has_blocks(((network_drafter *)d)->net);
    return (has_blocks ? network_block_propose : network_chain_propose)(d, jobs, n_jobs, err);
}

static const drafter_verbs VERBS = {
    .destroy = destroy,
    .state_create = network_state_create,
    .state_destroy = network_state_destroy,
    .reset = network_state_reset,
    .forget = network_state_forget_scope,
    .backlog = network_state_backlog,
    .catch_up = network_state_catch_up,
    .propose = propose,
    .share = network_state_share,
};

static size_t embedded_count(const program *prog) {
    size_t n_tokens = SIZE_MAX;
    for (const op *o = prog->ops; o < prog->ops + prog->n_ops; o++) {
        if (o->kind == OP_EMBED) {
            n_tokens = size_min(n_tokens, o->embed.tokens->dims[1]);
        }
    }
    return n_tokens;
}

error_code network_drafter_create(const network_drafter_options *options, executor *ex,
                                  drafter **out, error_info *err) {
    const draft_model *net = options->net;
    const exec_limits *limits = &ex->limits;
    network_drafter *nd = mem_alloc(1, sizeof *nd);
    if (nd == NULL) {
        return error_memory(err);
    }
    *nd = (network_drafter){
        .base = {.verbs = &VERBS,
                 .name = network_drafter_name(net->kind),
                 .max_tokens = longest_draft(net)},
        .net = net,
        .ex = ex,
        .n_vocab = options->n_vocab,
        .n_embedded = embedded_count(net->prog),
        .window = window_of(options),
        .lanes = mem_alloc(limits->max_sequences, sizeof *nd->lanes),
        .items = mem_alloc(limits->max_sequences, sizeof *nd->items),
        .entries = mem_alloc(limits->max_step_rows, sizeof *nd->entries),
        .extras = mem_alloc(limits->max_step_logits * network_extra_width(net) + 1, sizeof(float)),
        .block_logits = mem_alloc(block_logit_count(net, limits) + 1, sizeof(float)),
        .spread_logits = mem_alloc(options->n_vocab, sizeof(float)),
    };
    if (nd->lanes == NULL || nd->items == NULL || nd->entries == NULL || nd->extras == NULL ||
        nd->block_logits == NULL || nd->spread_logits == NULL) {
        destroy(&nd->base);
        return error_memory(err);
    }
    for (size_t token = 0; token < options->n_vocab; token++) {
        nd->spread_logits[token] = -INFINITY;
    }
    *out = &nd->base;
    return ERROR_NONE;
}
