/* network_chain.c: networks that draft one token a step: models, MTP, EAGLE-3 and assistants.
 *
 * The first step takes in the backlog and the anchor, and is kept. The rows of drafts never are:
 * those that pass come back as backlog, then with the target's own features. */
#include "draft/network_parts.h"

/* From this many entries on, a pass that only caches them saves more than a step costs. */
enum { CONTEXT_PASS_ROWS = 8 };

static bool has_state(const network_drafter *nd) {
    return nd->net->kind != DRAFT_MODEL_ASSISTANT;
}

static float *carried_by(const network_drafter *nd, const network_lane *lane) {
    return nd->extras + (size_t)(lane - nd->lanes) * network_extra_width(nd->net);
}

static exec_item anchor_item(network_drafter *nd, const draft_job *job, ledger_entry *entries) {
    if (has_state(nd)) {
        return network_state_item(nd, job, network_state_backlog(&nd->base, job) + 1, entries);
    }
    const size_t anchor = network_anchor_index(job->ledger);
    entries[0] = network_known_entry(nd, ledger_entries(job->ledger)[anchor]);
    return (exec_item){.rows = {anchor, anchor + 1},
                       .entries = entries,
                       .source = job->source,
                       .first_feature = anchor - 1};
}

static error_code open_lanes(network_drafter *nd, const draft_job *jobs, size_t n_jobs,
                             size_t *n_lanes, error_info *err) {
    size_t max_rows = nd->ex->limits.max_step_rows / n_jobs;
    if (network_has_pass(nd->net, PASS_CONTEXT)) {
        max_rows = size_min(max_rows, CONTEXT_PASS_ROWS);
    }
    TRY(network_open_lanes(nd, jobs, n_jobs, max_rows - 1, n_lanes, err));
    for (size_t i = 0; i < *n_lanes; i++) {
        nd->items[i] = anchor_item(nd, nd->lanes[i].job, nd->entries + i * max_rows);
        nd->items[i].n_logits = 1;
    }
    return ERROR_NONE;
}

static error_code read_row(network_drafter *nd, network_lane *lane, size_t item, error_info *err) {
    const size_t width = network_extra_width(nd->net);
    if (width > 0) {
        memcpy(carried_by(nd, lane), nd->ex->verbs->extra(nd->ex, item, 0), width * sizeof(float));
    }
    lane->next_row = has_state(nd) ? nd->items[item].rows.end : nd->items[item].rows.begin;
    return network_pick(nd, lane, nd->ex->verbs->logits(nd->ex, item, 0), err);
}

static error_code run_anchors(network_drafter *nd, size_t n_lanes, error_info *err) {
    TRY(nd->ex->verbs->step(nd->ex, nd->items, n_lanes, NULL, NULL, err));
    for (size_t i = 0; i < n_lanes; i++) {
        TRY(read_row(nd, &nd->lanes[i], i, err));
    }
    for (size_t i = 0; has_state(nd) && i < n_lanes; i++) {
        network_state_commit(nd, nd->lanes[i].state, ledger_range_count(nd->items[i].rows));
    }
    for (network_lane *lane = nd->lanes; has_state(nd) && lane < nd->lanes + n_lanes; lane++) {
        const size_t n_rows = network_lane_goes_on(lane) ? lane->max_tokens - 1 : 0;
        if (n_rows > 0 && network_state_reserve(nd, lane->state, n_rows, err) != ERROR_NONE) {
            lane->max_tokens = 1;
        }
    }
    return ERROR_NONE;
}

static size_t list_drafts(network_drafter *nd, size_t n_lanes) {
    size_t n_items = 0;
    for (const network_lane *lane = nd->lanes; lane < nd->lanes + n_lanes; lane++) {
        if (network_lane_goes_on(lane)) {
            const draft *so_far = lane->job->out;
            nd->entries[n_items] = network_known_entry(nd, so_far->tokens[so_far->n_tokens - 1]);
            nd->items[n_items] = (exec_item){.sequence = lane->state->sequence,
                                             .rows = {lane->next_row, lane->next_row + 1},
                                             .entries = &nd->entries[n_items],
                                             .n_logits = 1,
                                             .source = lane->job->source,
                                             .inputs = carried_by(nd, lane)};
            n_items++;
        }
    }
    return n_items;
}

static error_code run_chains(network_drafter *nd, size_t n_lanes, error_info *err) {
    TRY(run_anchors(nd, n_lanes, err));
    for (size_t n_items = 0; (n_items = list_drafts(nd, n_lanes)) > 0;) {
        TRY(nd->ex->verbs->step(nd->ex, nd->items, n_items, NULL, NULL, err));
        size_t item = 0;
        for (network_lane *lane = nd->lanes; lane < nd->lanes + n_lanes; lane++) {
            if (network_lane_goes_on(lane)) {
                TRY(read_row(nd, lane, item++, err));
            }
        }
    }
    return ERROR_NONE;
}

error_code network_chain_propose(drafter *d, const draft_job *jobs, size_t n_jobs,
                                 error_info *err) {
    network_drafter *nd = (network_drafter *)d;
    size_t n_lanes = 0;
    error_code code = n_jobs > 0 ? open_lanes(nd, jobs, n_jobs, &n_lanes, err) : ERROR_NONE;
    if (code == ERROR_NONE && n_lanes > 0) {
        code = run_chains(nd, n_lanes, err);
    }
    network_end_lanes(nd, n_lanes);
    return code;
}
