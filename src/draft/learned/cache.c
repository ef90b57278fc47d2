/* cache.c: how a draft model's state follows a ledger, and passes from turn to turn.
 *
 * A state whose request has ended is parked, and a new one starts from the state that shares most
 * with its ledger. One that is behind takes over the rows that another has made meanwhile. Whatever
 * that leaves is rebuilt from the entries and the target's features. */
#include "base/mem.h"
#include "draft/learned/parts.h"

/* Templates rewrite the end of a prompt in the next turn, so the checkpoint lies before that. */
enum { REWRITTEN_TOKENS = 32 };
/* Fewer rows are made sooner than they are shared. */
enum { MIN_SHARED_ROWS = 16 };

static ledger_range *held_by(draft_cache *state) {
    return &state->base.follower.held;
}

/* How far a row's feature lies behind its entry. */
static size_t feature_lag(const draft_model *dm) {
    return dm->kind != DRAFT_MODEL_STANDALONE && !draft_model_has_blocks(dm);
}

/* Rows cannot be renumbered, so a full window hops by half its length and is built anew. */
static size_t origin_for(const model_drafter *md, const ledger *l) {
    const size_t n_before = anchor_index(l);
    return n_before <= md->window
               ? feature_lag(md->dm)
               : size_round_up(n_before - md->window, size_div_up(md->window, 2));
}

static void drop_checkpoint(const model_drafter *md, draft_cache *state) {
    if (state->checkpoint != NULL) {
        md->ex->verbs->checkpoint_release(md->ex, state->checkpoint);
        state->checkpoint = NULL;
    }
}

static void forget(const model_drafter *md, draft_cache *state) {
    drop_checkpoint(md, state);
    if (state->sequence != NULL) {
        md->ex->verbs->sequence_destroy(md->ex, state->sequence);
        state->sequence = NULL;
    }
    *held_by(state) = (ledger_range){0, 0};
    state->is_starved = false;
}

static void unlink_state(model_drafter *md, const draft_cache *state) {
    draft_cache **link = &md->newest;
    while (*link != state) {
        link = &(*link)->older;
    }
    *link = state->older;
}

static void drop(model_drafter *md, draft_cache *state) {
    unlink_state(md, state);
    forget(md, state);
    mem_free(state->parked_entries);
    mem_free(state);
}

/* Drops the state that was parked first, other than `spared`. False if there is none. */
static bool drop_oldest_parked(model_drafter *md, const draft_cache *spared) {
    draft_cache *oldest = NULL;
    for (draft_cache *state = md->newest; state != NULL; state = state->older) {
        oldest = state->parked_entries != NULL && state != spared ? state : oldest;
    }
    if (oldest != NULL) {
        drop(md, oldest);
    }
    return oldest != NULL;
}

void draft_cache_drop_parked(model_drafter *md) {
    while (drop_oldest_parked(md, NULL)) {
    }
}

void draft_cache_forget_scope(drafter *d, ledger_scope scope) {
    model_drafter *md = (model_drafter *)d;
    for (draft_cache *state = md->newest, *next = NULL; state != NULL; state = next) {
        next = state->older;
        if (state->parked_entries != NULL && state->scope == scope) {
            drop(md, state);
        }
    }
}

/* Parked states have all the executor's sequences that running ones do not need. */
static error_code create_sequence(model_drafter *md, draft_cache *state, const draft_cache *spared,
                                  error_info *err) {
    size_t n_alive = 0;
    for (const draft_cache *other = md->newest; other != NULL; other = other->older) {
        n_alive += other->sequence != NULL;
    }
    if (n_alive == md->ex->limits.max_sequences) {
        const bool has_room = drop_oldest_parked(md, spared);
        ASSERT(has_room);
    }
    return md->ex->verbs->sequence_create(md->ex, &state->sequence, err);
}

/* Half a state drafts nothing, so one that found no room gives its rows to whoever needs them. */
static bool forget_one_starved(const model_drafter *md) {
    for (draft_cache *state = md->newest; state != NULL; state = state->older) {
        if (state->is_starved) {
            forget(md, state);
            return true;
        }
    }
    return false;
}

/* The count up to which `other` can serve a ledger, or 0. */
static size_t usable_count(const model_drafter *md, draft_cache *other, const ledger *l) {
    const ledger_range held = *held_by(other);
    if (other->sequence == NULL || held.begin != origin_for(md, l)) {
        return 0;
    }
    const size_t n_compared = size_min(held.end, anchor_index(l));
    size_t n_usable = ledger_common_count(other->entries, ledger_entries(l), n_compared);
    n_usable = n_usable < n_compared ? ledger_cut_before(other->entries, n_usable) : n_usable;
    const bool is_whole = n_usable == held.end && other->parked_entries != NULL;
    if (md->ex->needs_checkpoints && !is_whole) {
        const bool reaches = other->checkpoint != NULL && other->n_checkpointed <= n_usable;
        n_usable = reaches ? other->n_checkpointed : 0;
    }
    return n_usable > held.begin ? n_usable : 0;
}

static error_code share_rows(model_drafter *md, draft_cache *state, const draft_cache *other,
                             size_t n_rows, error_info *err) {
    executor *ex = md->ex;
    exec_span *span = NULL;
    TRY(create_sequence(md, state, other, err));
    TRY(ex->verbs->span_capture(ex, other->sequence, (ledger_range){0, n_rows}, &span, err));
    const error_code code = ex->verbs->attach(ex, state->sequence, span, n_rows, err);
    ex->verbs->span_release(ex, span);
    TRY(code);
    return ex->needs_checkpoints ? ex->verbs->restore(ex, state->sequence, other->checkpoint, err)
                                 : ERROR_NONE;
}

/* A parked state that serves mostly is taken to be this conversation's last turn, and goes. */
static void inherit(model_drafter *md, draft_cache *state, draft_cache *other, size_t n_usable) {
    const ledger_range held = *held_by(other);
    const bool is_parked = other->parked_entries != NULL;
    error_info err;
    if (is_parked && n_usable == held.end) {
        state->sequence = other->sequence;
        other->sequence = NULL;
    } else if (share_rows(md, state, other, n_usable - held.begin, &err) != ERROR_NONE) {
        forget(md, state);
        return;
    }
    *held_by(state) = (ledger_range){held.begin, n_usable};
    if (is_parked && 2 * n_usable > held.begin + held.end) {
        state->checkpoint = other->checkpoint;
        state->n_checkpointed = other->n_checkpointed;
        other->checkpoint = NULL;
        drop(md, other);
    }
}

/* Starts over from the state that serves most, if that reaches the count `n_least`. The entries
 * from `n_held` on are looked at first, which rules most states out at once. */
static void inherit_best(model_drafter *md, draft_cache *state, const ledger *l, size_t n_held,
                         size_t n_least) {
    draft_cache *best = NULL;
    size_t n_best = n_least - 1;
    for (draft_cache *other = md->newest; other != NULL; other = other->older) {
        const bool may_serve =
            other->scope == state->scope &&
            n_least <= size_min(held_by(other)->end, ledger_count(l)) &&
            ledger_common_count(other->entries + n_held, ledger_entries(l) + n_held,
                                n_least - n_held) == n_least - n_held;
        const size_t n_usable = may_serve ? usable_count(md, other, l) : 0;
        if (n_usable > n_best) {
            best = other;
            n_best = n_usable;
        }
    }
    if (best != NULL) {
        forget(md, state);
        inherit(md, state, best, n_best);
    }
}

error_code draft_cache_create(drafter *d, const ledger *l, draft_state **out, error_info *err) {
    model_drafter *md = (model_drafter *)d;
    draft_cache *state = mem_alloc(1, sizeof *state);
    if (state == NULL) {
        return error_memory(err);
    }
    state->scope = ledger_key_of(l).scope;
    inherit_best(md, state, l, 0, 1);
    if (md->ex->needs_checkpoints) {
        state->n_due = ledger_count(l) - size_min(ledger_count(l), REWRITTEN_TOKENS);
    }
    state->entries = ledger_entries(l);
    state->older = md->newest;
    md->newest = state;
    *out = &state->base;
    return ERROR_NONE;
}

void draft_cache_destroy(drafter *d, draft_state *base, const ledger *l) {
    model_drafter *md = (model_drafter *)d;
    draft_cache *state = (draft_cache *)base;
    const size_t n_entries = size_min(held_by(state)->end, ledger_count(l));
    if (ledger_range_count(*held_by(state)) > 0) {
        state->parked_entries = mem_alloc(n_entries, sizeof *state->parked_entries);
    }
    if (state->parked_entries == NULL) {
        drop(md, state);
        return;
    }
    state->entries =
        memcpy(state->parked_entries, ledger_entries(l), n_entries * sizeof *state->entries);
    unlink_state(md, state);
    state->older = md->newest;
    md->newest = state;
}

void draft_cache_reset(drafter *d, draft_state *state) {
    model_drafter *md = (model_drafter *)d;
    forget(md, (draft_cache *)state);
    ((draft_cache *)state)->has_failed = true;
    draft_cache_drop_parked(md); /* they may share the fault */
}

/* What the state holds, or would start from, for the ledger as it is now. */
static ledger_range good_range(const model_drafter *md, const draft_job *job) {
    draft_cache *state = (draft_cache *)job->state;
    const size_t origin = origin_for(md, job->ledger);
    return state->sequence != NULL && held_by(state)->begin == origin
               ? *held_by(state)
               : (ledger_range){origin, origin};
}

size_t draft_cache_backlog(const drafter *d, const draft_job *job) {
    const model_drafter *md = (const model_drafter *)d;
    if (md->dm->kind == DRAFT_MODEL_ASSISTANT) {
        return 0;
    }
    const size_t n_computed =
        size_min(ledger_pending(job->ledger).begin, anchor_index(job->ledger));
    return n_computed - size_min(n_computed, good_range(md, job).end);
}

void draft_cache_share(drafter *d, const draft_job *job) {
    model_drafter *md = (model_drafter *)d;
    draft_cache *state = (draft_cache *)job->state;
    if (!state->has_failed && draft_cache_backlog(d, job) > MIN_SHARED_ROWS) {
        const size_t n_held = good_range(md, job).end;
        inherit_best(md, state, job->ledger, n_held, n_held + MIN_SHARED_ROWS);
    }
}

static error_code settle(model_drafter *md, const draft_job *job, error_info *err) {
    draft_cache *state = (draft_cache *)job->state;
    const ledger_range good = good_range(md, job);
    if (state->sequence == NULL || held_by(state)->begin != good.begin) {
        forget(md, state);
        TRY(create_sequence(md, state, NULL, err));
        *held_by(state) = good;
    }
    return ERROR_NONE;
}

error_code draft_cache_reserve(model_drafter *md, draft_cache *state, size_t n_more,
                               error_info *err) {
    const size_t n_rows = ledger_range_count(*held_by(state)) + n_more;
    error_code code = ERROR_MEMORY;
    state->is_starved = false;
    do {
        code = md->ex->verbs->reserve(md->ex, state->sequence, n_rows, err);
    } while (code == ERROR_MEMORY && (drop_oldest_parked(md, NULL) || forget_one_starved(md)));
    return code;
}

/* A draft model takes the stand-in token for each row of an image. With M-RoPE it has the target's
 * positions, from its own first row on; otherwise each entry takes one. */
ledger_map draft_cache_map(const model_drafter *md, const draft_job *job) {
    ledger_map map = ledger_map_of(job->ledger);
    map.n_runs = program_has_grid_positions(md->dm->prog) ? map.n_runs : 0;
    map.origin = held_by((draft_cache *)job->state)->begin;
    return map;
}

exec_item draft_cache_item(const model_drafter *md, const draft_job *job, size_t n_entries,
                           ledger_entry *entries) {
    draft_cache *state = (draft_cache *)job->state;
    const ledger_range held = *held_by(state);
    const ledger_map map = draft_cache_map(md, job);
    for (size_t i = 0; i < n_entries; i++) {
        const ledger_entry entry = ledger_entries(job->ledger)[held.end + i];
        entries[i] = model_drafter_known_entry(md, ledger_token(map, entry));
    }
    return (exec_item){
        .sequence = state->sequence,
        .rows = {held.end - held.begin, held.end - held.begin + n_entries},
        .entries = entries,
        .earlier = earlier_than(ledger_entries(job->ledger), held.end),
        .map = map,
        .source = job->source,
        .first_feature = held.end - feature_lag(md->dm),
    };
}

void draft_cache_commit(model_drafter *md, draft_cache *state, size_t n_rows) {
    md->ex->verbs->commit(md->ex, state->sequence, n_rows);
    held_by(state)->end += n_rows;
}

/* Without one, the next turn only has more to catch up with. */
static void take_checkpoint(const model_drafter *md, draft_cache *state) {
    drop_checkpoint(md, state);
    error_info err;
    if (md->ex->verbs->snapshot(md->ex, state->sequence, &state->checkpoint, &err) == ERROR_NONE) {
        state->n_checkpointed = held_by(state)->end;
    }
}

static error_code absorb(model_drafter *md, const draft_job *job, size_t n_entries,
                         error_info *err) {
    draft_cache *state = (draft_cache *)job->state;
    const error_code room = draft_cache_reserve(md, state, n_entries, err);
    state->is_starved =
        room == ERROR_MEMORY && draft_cache_backlog(&md->base, job) > MIN_SHARED_ROWS;
    TRY(room);
    exec_item item = draft_cache_item(md, job, n_entries, md->entries);
    item.pass = draft_model_has_pass(md->dm, PASS_CONTEXT) ? PASS_CONTEXT : PASS_FULL;
    const error_code code = md->ex->verbs->step(md->ex, &item, 1, NULL, NULL, err);
    draft_cache_commit(md, state, code == ERROR_NONE ? n_entries : 0);
    if (code == ERROR_NONE && held_by(state)->end == state->n_due) {
        take_checkpoint(md, state);
    }
    return code;
}

error_code draft_cache_catch_up(drafter *d, const draft_job *job, size_t max_entries,
                                error_info *err) {
    model_drafter *md = (model_drafter *)d;
    draft_cache *state = (draft_cache *)job->state;
    for (size_t n_left = size_min(draft_cache_backlog(d, job), max_entries); n_left > 0;) {
        TRY(settle(md, job, err));
        size_t n_entries = size_min(n_left, md->ex->limits.max_step_rows);
        if (state->n_due > held_by(state)->end) {
            n_entries = size_min(n_entries, state->n_due - held_by(state)->end);
        }
        TRY(absorb(md, job, n_entries, err));
        n_left -= n_entries;
    }
    return ERROR_NONE;
}

error_code draft_cache_prepare(model_drafter *md, const draft_job *job, size_t max_left,
                               size_t n_more, bool *is_ready, error_info *err) {
    draft_cache *state = (draft_cache *)job->state;
    error_code code = settle(md, job, err);
    if (code == ERROR_NONE &&
        (draft_cache_backlog(&md->base, job) > max_left || state->n_due > held_by(state)->end)) {
        code = draft_cache_catch_up(&md->base, job, SIZE_MAX, err);
    }
    /* There is none if the target's step failed after the last draft, or made no feature yet. */
    const bool has_row = held_by(state)->end <= anchor_index(job->ledger);
    if (code == ERROR_NONE && has_row) {
        const size_t n_rows = draft_cache_backlog(&md->base, job) + n_more;
        code = draft_cache_reserve(md, state, n_rows, err);
    }
    *is_ready = code == ERROR_NONE && has_row;
    return code == ERROR_MEMORY ? ERROR_NONE : code;
}
