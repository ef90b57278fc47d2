/* network_state.c: how a network's state follows a ledger, and passes from turn to turn.
 *
 * A state whose request has ended is parked, and a new one starts from the state that shares most
 * with its ledger. One that is behind takes over the rows that another has made meanwhile. Whatever
 * that leaves is rebuilt from the entries and the target's features. */
#include "base/mem.h"
#include "draft/network_parts.h"

/* Templates rewrite the end of a prompt in the next turn, so the checkpoint lies before that. */
enum { REWRITTEN_TOKENS = 32 };
/* Fewer rows are made sooner than they are shared. */
enum { MIN_SHARED_ROWS = 16 };

static ledger_range *held_by(network_state *state) {
    return &state->base.follower.held;
}

/* How far a row's feature lies behind its entry. */
static size_t feature_lag(const draft_model *net) {
    return net->kind != DRAFT_MODEL_STANDALONE && !network_has_blocks(net);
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
    state->is_starved = false;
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

/* Drops the state that was parked first, other than `spared`. False if there is none. */
static bool drop_oldest_parked(network_drafter *nd, const network_state *spared) {
    network_state *oldest = NULL;
    for (network_state *state = nd->newest; state != NULL; state = state->older) {
        oldest = state->parked_entries != NULL && state != spared ? state : oldest;
    }
    if (oldest != NULL) {
        drop(nd, oldest);
    }
    return oldest != NULL;
}

void network_state_drop_parked(network_drafter *nd) {
    while (drop_oldest_parked(nd, NULL)) {
    }
}

void network_state_forget_scope(drafter *d, ledger_scope scope) {
    network_drafter *nd = (network_drafter *)d;
    for (network_state *state = nd->newest, *next = NULL; state != NULL; state = next) {
        next = state->older;
        if (state->parked_entries != NULL && state->scope == scope) {
            drop(nd, state);
        }
    }
}

/* Parked states have all the executor's sequences that running ones do not need. */
static error_code create_sequence(network_drafter *nd, network_state *state,
                                  const network_state *spared, error_info *err) {
    size_t n_alive = 0;
    for (const network_state *other = nd->newest; other != NULL; other = other->older) {
        n_alive += other->sequence != NULL;
    }
    if (n_alive == nd->ex->limits.max_sequences) {
        const bool has_room = drop_oldest_parked(nd, spared);
        ASSERT(has_room);
    }
    return nd->ex->verbs->sequence_create(nd->ex, &state->sequence, err);
}

/* Half a state drafts nothing, so one that found no room gives its rows to whoever needs them. */
static bool forget_one_starved(const network_drafter *nd) {
    for (network_state *state = nd->newest; state != NULL; state = state->older) {
        if (state->is_starved) {
            forget(nd, state);
            return true;
        }
    }
    return false;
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

static error_code share_rows(network_drafter *nd, network_state *state, const network_state *other,
                             size_t n_rows, error_info *err) {
    executor *ex = nd->ex;
    exec_span *span = NULL;
    TRY(create_sequence(nd, state, other, err));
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
    } else if (share_rows(nd, state, other, n_usable - held.begin, &err) != ERROR_NONE) {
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

/* Starts over from the state that serves most, if that reaches the count `n_least`. The entries
 * from `n_held` on are looked at first, which rules most states out at once. */
static void inherit_best(network_drafter *nd, network_state *state, const ledger *l, size_t n_held,
                         size_t n_least) {
    network_state *best = NULL;
    size_t n_best = n_least - 1;
    for (network_state *other = nd->newest; other != NULL; other = other->older) {
        const bool may_serve =
            other->scope == state->scope &&
            n_least <= size_min(held_by(other)->end, ledger_count(l)) &&
            ledger_common_count(other->entries + n_held, ledger_entries(l) + n_held,
                                n_least - n_held) == n_least - n_held;
        const size_t n_usable = may_serve ? usable_count(nd, other, l) : 0;
        if (n_usable > n_best) {
            best = other;
            n_best = n_usable;
        }
    }
    if (best != NULL) {
        forget(nd, state);
        inherit(nd, state, best, n_best);
    }
}

error_code network_state_create(drafter *d, const ledger *l, draft_state **out, error_info *err) {
    network_drafter *nd = (network_drafter *)d;
    network_state *state = mem_alloc(1, sizeof *state);
    if (state == NULL) {
        return error_memory(err);
    }
    state->scope = ledger_key_of(l).scope;
    inherit_best(nd, state, l, 0, 1);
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
}

void network_state_reset(drafter *d, draft_state *state) {
    network_drafter *nd = (network_drafter *)d;
    forget(nd, (network_state *)state);
    ((network_state *)state)->has_failed = true;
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
    if (nd->net->kind == DRAFT_MODEL_ASSISTANT) {
        return 0;
    }
    const size_t n_computed =
        size_min(ledger_pending(job->ledger).begin, network_anchor_index(job->ledger));
    return n_computed - size_min(n_computed, good_range(nd, job).end);
}

void network_state_share(drafter *d, const draft_job *job) {
    network_drafter *nd = (network_drafter *)d;
    network_state *state = (network_state *)job->state;
    if (!state->has_failed && network_state_backlog(d, job) > MIN_SHARED_ROWS) {
        const size_t n_held = good_range(nd, job).end;
        inherit_best(nd, state, job->ledger, n_held, n_held + MIN_SHARED_ROWS);
    }
}

static error_code settle(network_drafter *nd, const draft_job *job, error_info *err) {
    network_state *state = (network_state *)job->state;
    const ledger_range good = good_range(nd, job);
    if (state->sequence == NULL || held_by(state)->begin != good.begin) {
        forget(nd, state);
        TRY(create_sequence(nd, state, NULL, err));
        *held_by(state) = good;
    }
    return ERROR_NONE;
}

error_code network_state_reserve(network_drafter *nd, network_state *state, size_t n_more,
                                 error_info *err) {
    const size_t n_rows = ledger_range_count(*held_by(state)) + n_more;
    error_code code = ERROR_MEMORY;
    state->is_starved = false;
    do {
        code = nd->ex->verbs->reserve(nd->ex, state->sequence, n_rows, err);
    } while (code == ERROR_MEMORY && (drop_oldest_parked(nd, NULL) || forget_one_starved(nd)));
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
    const error_code room = network_state_reserve(nd, state, n_entries, err);
    state->is_starved =
        room == ERROR_MEMORY && network_state_backlog(&nd->base, job) > MIN_SHARED_ROWS;
    TRY(room);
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
                                 size_t n_more, bool *is_ready, error_info *err) {
    network_state *state = (network_state *)job->state;
    error_code code = settle(nd, job, err);
    if (code == ERROR_NONE &&
        (network_state_backlog(&nd->base, job) > max_left || state->n_due > held_by(state)->end)) {
        code = network_state_catch_up(&nd->base, job, SIZE_MAX, err);
    }
    /* There is none if the target's step failed after the last draft, or made no feature yet. */
    const bool has_row = held_by(state)->end <= network_anchor_index(job->ledger);
    if (code == ERROR_NONE && has_row) {
        const size_t n_rows = network_state_backlog(&nd->base, job) + n_more;
        code = network_state_reserve(nd, state, n_rows, err);
    }
    *is_ready = code == ERROR_NONE && has_row;
    return code == ERROR_MEMORY ? ERROR_NONE : code;
}
