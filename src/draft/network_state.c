/* network_state.c: how a network's state follows a ledger, and passes from turn to turn.
 *
 * A state whose request has ended is parked, and a new one starts from the state that shares most
 * with its ledger. Whatever that leaves is rebuilt from the entries and the target's features. */
#include "base/mem.h"
#include "draft/network_parts.h"

/* Templates rewrite the end of a prompt in the next turn, so the checkpoint lies before that. */
enum { REWRITTEN_TOKENS = 32 };

static ledger_range *held_by(network_state *state) {
    return &state->base.follower.held;
}

/* How far a row's feature lies behind its entry. */
static size_t feature_lag(const network *net) {
    return net->kind != NETWORK_MODEL && !network_has_blocks(net);
}

/* Rows cannot be renumbered, so a full window hops by half its length and is built anew. */
static size_t origin_for(const network_drafter *nd, const ledger *l) {
    const size_t n_before = network_anchor_index(l);
    return n_before <= nd->window
               ? feature_lag(nd->net)
               : size_round_up(n_before - nd->window, size_div_up(nd->window, 2));
}

static void drop_checkpoint(const network_drafter *nd, network_state *state) {
    if (state->checkpoint != NULL) {
        nd->ex->verbs->checkpoint_release(nd->ex, state->checkpoint);
        state->checkpoint = NULL;
    }
}

static void forget(const network_drafter *nd, network_state *state) {
    drop_checkpoint(nd, state);
    if (state->sequence != NULL) {
        nd->ex->verbs->sequence_destroy(nd->ex, state->sequence);
        state->sequence = NULL;
    }
    *held_by(state) = (ledger_range){0, 0};
}

static void unlink_state(network_drafter *nd, const network_state *state) {
    network_state **link = &nd->newest;
    while (*link != state) {
        link = &(*link)->older;
    }
    *link = state->older;
}

static void drop(network_drafter *nd, network_state *state) {
    unlink_state(nd, state);
    forget(nd, state);
    mem_free(state->parked_entries);
    mem_free(state);
}

/* Drops the state that was parked first, if more than `n_spared` are. */
static bool drop_oldest_parked(network_drafter *nd, size_t n_spared) {
    network_state *oldest = NULL;
    size_t n_parked = 0;
    for (network_state *state = nd->newest; state != NULL; state = state->older) {
        if (state->parked_entries != NULL) {
            oldest = state;
            n_parked++;
        }
    }
    if (n_parked > n_spared) {
        drop(nd, oldest);
    }
    return n_parked > n_spared;
}

void network_state_drop_parked(network_drafter *nd) {
    while (drop_oldest_parked(nd, 0)) {
    }
}

/* The count up to which `other` can serve a ledger, or 0. */
static size_t usable_count(const network_drafter *nd, network_state *other, const ledger *l) {
    const ledger_range held = *held_by(other);
    if (other->sequence == NULL || held.begin != origin_for(nd, l)) {
        return 0;
    }
    size_t n_usable = ledger_common_count(other->entries, ledger_entries(l),
                                          size_min(held.end, network_anchor_index(l)));
    const bool is_whole = n_usable == held.end && other->parked_entries != NULL;
    if (nd->ex->needs_checkpoints && !is_whole) {
        const bool reaches = other->checkpoint != NULL && other->n_checkpointed <= n_usable;
        n_usable = reaches ? other->n_checkpointed : 0;
    }
    return n_usable > held.begin ? n_usable : 0;
}

static error_code share_rows(executor *ex, network_state *state, const network_state *other,
                             size_t n_rows, error_info *err) {
    exec_span *span = NULL;
    TRY(ex->verbs->sequence_create(ex, &state->sequence, err));
    TRY(ex->verbs->span_capture(ex, other->sequence, (ledger_range){0, n_rows}, &span, err));
    const error_code code = ex->verbs->attach(ex, state->sequence, span, n_rows, err);
    ex->verbs->span_release(ex, span);
    TRY(code);
    return ex->needs_checkpoints ? ex->verbs->restore(ex, state->sequence, other->checkpoint, err)
                                 : ERROR_NONE;
}

/* A parked state that serves mostly is taken to be this conversation's last turn, and goes. */
static void inherit(network_drafter *nd, network_state *state, network_state *other,
                    size_t n_usable) {
    const ledger_range held = *held_by(other);
    const bool is_parked = other->parked_entries != NULL;
    error_info err;
    if (is_parked && n_usable == held.end) {
        state->sequence = other->sequence;
        other->sequence = NULL;
    } else if (share_rows(nd->ex, state, other, n_usable - held.begin, &err) != ERROR_NONE) {
        forget(nd, state);
        return;
    }
    *held_by(state) = (ledger_range){held.begin, n_usable};
    if (is_parked && 2 * n_usable > held.begin + held.end) {
        state->checkpoint = other->checkpoint;
        state->n_checkpointed = other->n_checkpointed;
        other->checkpoint = NULL;
        drop(nd, other);
    }
}

error_code network_state_create(drafter *d, const ledger *l, draft_state **out, error_info *err) {
    network_drafter *nd = (network_drafter *)d;
    network_state *state = mem_alloc(1, sizeof *state);
    if (state == NULL) {
        return error_memory(err);
    }
    network_state *best = NULL;
    size_t n_best = 0;
    for (network_state *other = nd->newest; other != NULL; other = other->older) {
        const size_t n_usable = usable_count(nd, other, l);
        if (n_usable > n_best) {
            best = other;
            n_best = n_usable;
        }
    }
    if (best != NULL) {
        inherit(nd, state, best, n_best);
    }
    if (nd->ex->needs_checkpoints) {
        state->n_due = ledger_count(l) - size_min(ledger_count(l), REWRITTEN_TOKENS);
    }
    state->entries = ledger_entries(l);
    state->older = nd->newest;
    nd->newest = state;
    *out = &state->base;
    return ERROR_NONE;
}

void network_state_destroy(drafter *d, draft_state *base, const ledger *l) {
    network_drafter *nd = (network_drafter *)d;
    network_state *state = (network_state *)base;
    const size_t n_entries = size_min(held_by(state)->end, ledger_count(l));
    if (ledger_range_count(*held_by(state)) > 0) {
        state->parked_entries = mem_alloc(n_entries, sizeof *state->parked_entries);
    }
    if (state->parked_entries == NULL) {
        drop(nd, state);
        return;
    }
    state->entries =
        memcpy(state->parked_entries, ledger_entries(l), n_entries * sizeof *state->entries);
    unlink_state(nd, state);
    state->older = nd->newest;
    nd->newest = state;
    drop_oldest_parked(nd, nd->max_parked);
}

void network_state_reset(drafter *d, draft_state *state) {
    network_drafter *nd = (network_drafter *)d;
    forget(nd, (network_state *)state);
    network_state_drop_parked(nd); /* they may share the fault */
}

/* What the state holds, or would start from, for the ledger as it is now. */
static ledger_range good_range(const network_drafter *nd, const draft_job *job) {
    network_state *state = (network_state *)job->state;
    const size_t origin = origin_for(nd, job->ledger);
    return state->sequence != NULL && held_by(state)->begin == origin
               ? *held_by(state)
               : (ledger_range){origin, origin};
}

size_t network_state_backlog(const drafter *d, const draft_job *job) {
    const network_drafter *nd = (const network_drafter *)d;
    if (nd->net->kind == NETWORK_ASSISTANT) {
        return 0;
    }
    const size_t n_computed =
        size_min(ledger_pending(job->ledger).begin, network_anchor_index(job->ledger));
    return n_computed - size_min(n_computed, good_range(nd, job).end);
}

static error_code settle(network_drafter *nd, const draft_job *job, error_info *err) {
    network_state *state = (network_state *)job->state;
    const ledger_range good = good_range(nd, job);
    if (state->sequence == NULL || held_by(state)->begin != good.begin) {
        forget(nd, state);
        TRY(nd->ex->verbs->sequence_create(nd->ex, &state->sequence, err));
        *held_by(state) = good;
    }
    return ERROR_NONE;
}

error_code network_state_reserve(network_drafter *nd, network_state *state, size_t n_more,
                                 error_info *err) {
    const size_t n_rows = ledger_range_count(*held_by(state)) + n_more;
    error_code code = ERROR_MEMORY;
    do {
        code = nd->ex->verbs->reserve(nd->ex, state->sequence, n_rows, err);
    } while (code == ERROR_MEMORY && drop_oldest_parked(nd, 0));
    return code;
}

exec_item network_state_item(const network_drafter *nd, const draft_job *job, size_t n_entries,
                             ledger_entry *entries) {
    network_state *state = (network_state *)job->state;
    const ledger_range held = *held_by(state);
    for (size_t i = 0; i < n_entries; i++) {
        entries[i] = network_known_entry(nd, ledger_entries(job->ledger)[held.end + i]);
    }
    return (exec_item){
        .sequence = state->sequence,
        .rows = {held.end - held.begin, held.end - held.begin + n_entries},
        .entries = entries,
        .source = job->source,
        .first_feature = held.end - feature_lag(nd->net),
    };
}

void network_state_commit(network_drafter *nd, network_state *state, size_t n_rows) {
    nd->ex->verbs->commit(nd->ex, state->sequence, n_rows);
    held_by(state)->end += n_rows;
}

/* Without one, the next turn only has more to catch up with. */
static void take_checkpoint(const network_drafter *nd, network_state *state) {
    drop_checkpoint(nd, state);
    error_info err;
    if (nd->ex->verbs->snapshot(nd->ex, state->sequence, &state->checkpoint, &err) == ERROR_NONE) {
        state->n_checkpointed = held_by(state)->end;
    }
}

static error_code absorb(network_drafter *nd, const draft_job *job, size_t n_entries,
                         error_info *err) {
    network_state *state = (network_state *)job->state;
    TRY(network_state_reserve(nd, state, n_entries, err));
    exec_item item = network_state_item(nd, job, n_entries, nd->entries);
    item.pass = network_has_pass(nd->net, PASS_CONTEXT) ? PASS_CONTEXT : PASS_FULL;
    const error_code code = nd->ex->verbs->step(nd->ex, &item, 1, NULL, NULL, err);
    network_state_commit(nd, state, code == ERROR_NONE ? n_entries : 0);
    if (code == ERROR_NONE && held_by(state)->end == state->n_due) {
        take_checkpoint(nd, state);
    }
    return code;
}

error_code network_state_catch_up(drafter *d, const draft_job *job, size_t max_entries,
                                  error_info *err) {
    network_drafter *nd = (network_drafter *)d;
    network_state *state = (network_state *)job->state;
    for (size_t n_left = size_min(network_state_backlog(d, job), max_entries); n_left > 0;) {
        TRY(settle(nd, job, err));
        size_t n_entries = size_min(n_left, nd->ex->limits.max_step_rows);
        if (state->n_due > held_by(state)->end) {
            n_entries = size_min(n_entries, state->n_due - held_by(state)->end);
        }
        TRY(absorb(nd, job, n_entries, err));
        n_left -= n_entries;
    }
    return ERROR_NONE;
}

error_code network_state_prepare(network_drafter *nd, const draft_job *job, size_t max_left,
                                 size_t n_more, error_info *err) {
    network_state *state = (network_state *)job->state;
    TRY(settle(nd, job, err));
    if (network_state_backlog(&nd->base, job) > max_left || state->n_due > held_by(state)->end) {
        TRY(network_state_catch_up(&nd->base, job, SIZE_MAX, err));
    }
    if (held_by(state)->end > network_anchor_index(job->ledger)) {
        /* The target's step failed after the last draft, or there is no feature yet. */
        return error_set(err, ERROR_MEMORY, "no row is left to draft from");
    }
    return network_state_reserve(nd, state, network_state_backlog(&nd->base, job) + n_more, err);
}
