/* network_block.c: networks that draft a whole block in one step: DFlash, and DSpark, which then
 * corrects each row for the token before it. A block's rows are never kept. */
#include "base/fp.h"
#include "draft/network_parts.h"

static exec_item block_item(const network_drafter *nd, const network_lane *lane,
                            ledger_entry *entries) {
    const draft_model *net = nd->net;
    exec_item item = network_state_item(nd, lane->job, 1, entries);
    for (size_t i = 1; i < net->block_rows; i++) {
        entries[i] = net->mask_token;
    }
    item.rows.end = item.rows.begin + net->block_rows;
    item.n_logits = lane->max_tokens;
    item.n_ignored = net->block_rows - !net->anchor_predicts - item.n_logits;
    return item;
}

static error_code pick_plain(network_drafter *nd, size_t n_lanes, error_info *err) {
    for (size_t i = 0; i < n_lanes; i++) {
        for (size_t row = 0; network_lane_goes_on(&nd->lanes[i]); row++) {
            TRY(network_pick(nd, &nd->lanes[i], nd->ex->verbs->logits(nd->ex, i, row), err));
        }
    }
    return ERROR_NONE;
}

static void keep_outputs(network_drafter *nd, size_t n_lanes) {
    const size_t n_logits = nd->ex->n_vocab;
    const size_t width = network_extra_width(nd->net);
    for (size_t i = 0, output = 0; i < n_lanes; i++) {
        nd->lanes[i].first_output = output;
        for (size_t row = 0; row < nd->items[i].n_logits; row++, output++) {
            memcpy(nd->block_logits + output * n_logits, nd->ex->verbs->logits(nd->ex, i, row),
                   n_logits * sizeof(float));
            if (width > 0) {
                memcpy(nd->extras + output * width, nd->ex->verbs->extra(nd->ex, i, row),
                       width * sizeof(float));
            }
        }
    }
}

static size_t list_corrections(network_drafter *nd, size_t n_lanes, size_t row) {
    size_t n_items = 0;
    for (const network_lane *lane = nd->lanes; lane < nd->lanes + n_lanes; lane++) {
        if (network_lane_goes_on(lane)) {
            const ledger *l = lane->job->ledger;
            nd->entries[n_items] =
                network_known_entry(nd, row > 0 ? lane->job->out->tokens[row - 1]
                                                : ledger_entries(l)[network_anchor_index(l)]);
            nd->items[n_items] = (exec_item){
                .rows = {0, 1},
                .entries = &nd->entries[n_items],
                .n_logits = 1,
                .pass = PASS_STATELESS,
                .inputs = nd->extras + (lane->first_output + row) * network_extra_width(nd->net)};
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

static error_code pick_corrected(network_drafter *nd, network_lane *lane, size_t item, size_t row,
                                 error_info *err) {
    float *logits = nd->block_logits + (lane->first_output + row) * nd->ex->n_vocab;
    add(nd->ex->verbs->logits(nd->ex, item, 0), nd->ex->n_vocab, logits);
    const float chance = lane->chance;
    TRY(network_pick(nd, lane, logits, err));
    if (nd->net->prog->passes[PASS_STATELESS].extra.width > 0) {
        const double logit = *nd->ex->verbs->extra(nd->ex, item, 0);
        lane->job->out->confidences[row] = (float)(1 / (1 + fp_exp(-logit)));
        lane->chance = chance * lane->job->out->confidences[row];
    }
    return ERROR_NONE;
}

static error_code run_corrections(network_drafter *nd, size_t n_lanes, error_info *err) {
    keep_outputs(nd, n_lanes);
    for (size_t row = 0, n_items = 0; (n_items = list_corrections(nd, n_lanes, row)) > 0; row++) {
        TRY(nd->ex->verbs->step(nd->ex, nd->items, n_items, NULL, NULL, err));
        size_t item = 0;
        for (network_lane *lane = nd->lanes; lane < nd->lanes + n_lanes; lane++) {
            if (network_lane_goes_on(lane)) {
                TRY(pick_corrected(nd, lane, item++, row, err));
            }
        }
    }
    return ERROR_NONE;
}

static error_code run_blocks(network_drafter *nd, size_t n_lanes, error_info *err) {
    for (size_t i = 0; i < n_lanes; i++) {
        nd->items[i] = block_item(nd, &nd->lanes[i], nd->entries + i * nd->net->block_rows);
    }
    TRY(nd->ex->verbs->step(nd->ex, nd->items, n_lanes, NULL, NULL, err));
    return nd->net->kind == DRAFT_MODEL_DSPARK ? run_corrections(nd, n_lanes, err)
                                               : pick_plain(nd, n_lanes, err);
}

error_code network_block_propose(drafter *d, const draft_job *jobs, size_t n_jobs,
                                 error_info *err) {
    network_drafter *nd = (network_drafter *)d;
    size_t n_lanes = 0;
    error_code code = network_open_lanes(nd, jobs, n_jobs, 0, &n_lanes, err);
    if (code == ERROR_NONE && n_lanes > 0) {
        code = run_blocks(nd, n_lanes, err);
    }
    network_end_lanes(nd, n_lanes);
    return code;
}
