/* scheduler.c: admission, pausing and retirement, each with its traffic to the prefix tree. */
#include "engine/scheduler.h"

#include "base/log.h"
#include "engine/resume.h"

enum {
    /* A shorter stretch is computed twice sooner than it is waited for. */
    MIN_AWAITED_TOKENS = 32,
};

static void stop_running(scheduler *s, ls_request *r, place_kind kind) {
    resume_keep(s, r, kind);
    if (kind == PLACE_END) {
        prefix_tree_end_turn(s->tree, ledger_key_of(r->ledger), request_computed_count(r));
    }
    s->ex->verbs->sequence_destroy(s->ex, r->sequence);
    draft_control_leave(s->drafting, &r->drafts, kind == PLACE_END);
    r->sequence = NULL;
    ledger_uncommit_all(r->ledger);
    request_list_remove(&s->running, r);
    for (ls_request *other = s->waiting.first; other != NULL; other = other->next) {
        other->lacks_memory &= other->rank < r->rank;
        other->provider = other->provider != r ? other->provider : NULL;
    }
}

static void pause_request(scheduler *s, ls_request *r, const char *cause) {
    log_write(LOG_DEBUG, "paused a request at %zu tokens: %s", request_computed_count(r), cause);
    stop_running(s, r, PLACE_AWAITED);
    request_list_insert(&s->waiting, r, s->waiting.first);
}

static void pause_youngest(scheduler *s) {
    ls_request *r = s->running.last;
    pause_request(s, r, "memory is short");
    r->lacks_memory = s->running.count > 0;
}

static void shift_request(scheduler *s, ls_request *r) {
    stop_running(s, r, PLACE_INTERVAL);
    error_info err;
    const error_code code = request_shift(r, &err);
    if (code != ERROR_NONE) {
        request_fail(r, code, &err);
    }
    log_write(LOG_DEBUG, "shifted a request's context to %zu tokens", ledger_count(r->ledger));
    request_list_insert(&s->waiting, r, s->waiting.first);
}

static void end(scheduler *s, ls_request *r) {
    slot_table_leave(&s->slots, r);
    request_send_last_event(r);
    request_disown(r);
}

static bool is_over(ls_request *r) {
    if (r->finish == LS_FINISH_NONE && atomic_load(&r->is_cancelled)) {
        r->finish = LS_FINISH_CANCELLED;
    }
    return r->finish != LS_FINISH_NONE;
}

void scheduler_retire(scheduler *s) {
    for (ls_request *r = s->running.first, *next = NULL; r != NULL; r = next) {
        next = r->next;
        if (is_over(r)) {
            stop_running(s, r, PLACE_END);
            end(s, r);
        } else if (request_needs_shift(r)) {
            shift_request(s, r);
        }
    }
    for (ls_request *r = s->waiting.first, *next = NULL; r != NULL; r = next) {
        next = r->next;
        if (is_over(r)) {
            request_list_remove(&s->waiting, r);
            end(s, r);
        }
    }
}

/* How many of the first `limit` entries of `r` are those of `other` too. */
static size_t common_count(const ls_request *r, size_t limit, const ls_request *other) {
    if (r->scope != other->scope) {
        return 0;
    }
    const ledger_entry *entries = ledger_entries(r->ledger);
    return ledger_cut_before(entries,
                             ledger_common_count(entries, ledger_entries(other->ledger),
                                                 size_min(limit, ledger_count(other->ledger))));
}

/* Has `other` give the tree what it has of its first `n_common` entries, and returns how many of
 * them will be usable soon. A checkpoint can only be taken where a sequence ends. */
static size_t share(scheduler *s, ls_request *other, size_t n_common, size_t n_usable) {
    const size_t n_computed = request_computed_count(other);
    const bool goes_on = !request_is_held_back(other);
    if (!s->ex->needs_checkpoints || n_computed > n_common) {
        resume_publish(s, other, size_min(n_common, n_computed));
        return goes_on && !s->ex->needs_checkpoints ? n_common : 0;
    }
    if (n_computed == n_common || !goes_on || request_is_decoding(other)) {
        resume_keep(s, other, PLACE_AWAITED);
        return 0;
    }
    if (n_common < n_usable + MIN_AWAITED_TOKENS || prefix_tree_checkpoint_room(s->tree) == 0) {
        return 0;
    }
    return n_common;
}

/* Running requests add to the tree only on demand and at checkpoints. This asks them for what `r`
 * can use, and notes the one that will soon have computed much more of it, if there is one. */
static void gather_prefix(scheduler *s, ls_request *r) {
    const ledger_key key = ledger_key_of(r->ledger);
    const size_t limit = request_reuse_limit(r);
    size_t n_usable = prefix_tree_match(s->tree, key, limit).n_usable;
    r->provider = NULL;
    r->n_provided = 0;
    for (ls_request *other = s->running.first; other != NULL; other = other->next) {
        const size_t n_common = common_count(r, limit, other);
        if (n_common > n_usable) {
            const size_t n_coming = share(s, other, n_common, n_usable);
            r->provider = n_coming > r->n_provided ? other : r->provider;
            r->n_provided = size_max(r->n_provided, n_coming);
            n_usable = prefix_tree_match(s->tree, key, limit).n_usable;
        }
    }
    r->provider = r->n_provided >= n_usable + MIN_AWAITED_TOKENS ? r->provider : NULL;
}

/* Whether its provider is still on the way. That one then stops where `r` will resume. */
static bool awaits_prefix(const scheduler *s, const ls_request *r) {
    ls_request *provider = r->provider;
    if (provider == NULL || request_is_held_back(provider) ||
        request_computed_count(provider) >= r->n_provided) {
        return false;
    }
    if (s->ex->needs_checkpoints) {
        provider->n_awaited = size_min(provider->n_awaited, r->n_provided);
    }
    return true;
}

static bool pause_one_held_back(scheduler *s) {
    for (ls_request *r = s->running.last; r != NULL; r = r->previous) {
        if (request_is_held_back(r)) {
            r->rank = 0;
            pause_request(s, r, "its events go unread");
            return true;
        }
    }
    return false;
}

static size_t count_running_in(const scheduler *s, uint64_t group) {
    size_t count = 0;
    for (const ls_request *r = s->running.first; group != 0 && r != NULL; r = r->next) {
        count += r->group == group;
    }
    return count;
}

/* The youngest of the group that has most places; NULL if none has more than one. */
static ls_request *find_crowding(const scheduler *s) {
    ls_request *found = NULL;
    size_t n_most = 1;
    for (ls_request *r = s->running.last; r != NULL; r = r->previous) {
        const size_t count =
            found == NULL || r->group != found->group ? count_running_in(s, r->group) : 0;
        found = count > n_most ? r : found;
        n_most = size_max(n_most, count);
    }
    return found;
}

/* Takes a place for `r` from a group that has at least two more than its own. */
static bool pause_one_crowding(scheduler *s, const ls_request *r, ls_request *crowding) {
    if (crowding == NULL ||
        count_running_in(s, crowding->group) < count_running_in(s, r->group) + 2) {
        return false;
    }
    pause_request(s, crowding, "its group has more than its share of places");
    return true;
}

/* What the tiers hold of `r` may not fit. It waits for older requests, but not for younger ones. */
static error_code resume_with_room(scheduler *s, ls_request *r, uint64_t now_ns, error_info *err) {
    for (;;) {
        TRY(resume_request(s, r, now_ns, err));
        if (r->sequence != NULL) {
            return ERROR_NONE;
        }
        if (pause_one_held_back(s)) {
            continue;
        }
        if (s->running.first->rank < r->rank) {
            r->lacks_memory = true;
            return ERROR_NONE;
        }
        pause_youngest(s);
    }
}

/* False if it goes on waiting, for memory. */
static bool start(scheduler *s, ls_request *r, uint64_t now_ns) {
    r->rank = r->rank > 0 ? r->rank : ++s->n_ranks;
    r->lacks_memory = false;
    r->provider = NULL;
    error_info err;
    const error_code code = resume_with_room(s, r, now_ns, &err);
    if (code != ERROR_NONE) {
        request_list_remove(&s->waiting, r);
        request_fail(r, code, &err);
        end(s, r);
        return true;
    }
    if (r->sequence == NULL) {
        return false;
    }
    ls_request *younger = s->running.first;
    while (younger != NULL && younger->rank < r->rank) {
        younger = younger->next;
    }
    request_list_remove(&s->waiting, r);
    request_list_insert(&s->running, r, younger);
    return true;
}

/* The tokens that the running requests leave of the pool, at least. */
static size_t spare_tokens(const scheduler *s) {
    size_t n_taken = 0;
    for (const ls_request *r = s->running.first; r != NULL; r = r->next) {
        const size_t n_shared =
            r != s->running.first ? common_count(r, r->usage.n_reused, s->running.first) : 0;
        n_taken += ledger_count(r->ledger) - n_shared;
    }
    return s->ex->limits.context_tokens - size_min(n_taken, s->ex->limits.context_tokens);
}

bool scheduler_make_way(scheduler *s) {
    if (s->running.count == 0) {
        return false;
    }
    if (!pause_one_held_back(s)) {
        pause_request(s, s->running.last, "a slot is being restored");
    }
    return true;
}

void scheduler_admit(scheduler *s, uint64_t now_ns) {
    /* Once a request waits for memory, only those that fit beside the running ones pass it. */
    bool is_memory_short = false;
    size_t n_spare = 0;
    bool is_full = false;
    uint64_t refused_group = 0; /* of the last request that found no place */
    for (ls_request *r = s->waiting.first, *next = NULL; r != NULL; r = next) {
        next = r->next;
        /* One whose events go unread would be held back again at once. */
        if (awaits_prefix(s, r) || is_full || (r->group != 0 && r->group == refused_group) ||
            !event_queue_is_half_empty(r->events)) {
            continue;
        }
        const bool has_place = s->running.count < s->ex->limits.max_sequences;
        bool fits = !r->lacks_memory && !(is_memory_short && ledger_count(r->ledger) >= n_spare);
        ls_request *crowding = has_place ? NULL : find_crowding(s);
        if ((has_place && fits) || pause_one_held_back(s) ||
            (fits && pause_one_crowding(s, r, crowding))) {
            gather_prefix(s, r);
            fits = awaits_prefix(s, r) || start(s, r, now_ns);
            n_spare = is_memory_short ? spare_tokens(s) : 0;
        } else if (!has_place) {
            is_full = crowding == NULL;
            refused_group = r->group;
        }
        if (!fits && !is_memory_short) {
            is_memory_short = true;
            n_spare = spare_tokens(s);
        }
    }
}

/* Evicts until the reservation succeeds. ERROR_MEMORY once nothing that it may evict is left. */
static error_code evict_and_reserve(scheduler *s, ls_request *r, ledger_range rows,
                                    bool spares_running, error_info *err) {
    const prefix_tree_mark mark =
        spares_running ? resume_spare_running(s) : prefix_tree_now(s->tree);
    const size_t n_evicted = size_max(ledger_range_count(rows) / 4, MIN_EVICTED_TOKENS);
    error_code code = ERROR_MEMORY;
    do {
        code = s->ex->verbs->reserve(s->ex, r->sequence, rows.end, err);
    } while (code == ERROR_MEMORY && prefix_tree_evict(s->tree, n_evicted, mark));
    return code;
}

bool scheduler_reserve(scheduler *s, ls_request *r, ledger_range rows) {
    error_info err;
    error_code code = s->ex->verbs->reserve(s->ex, r->sequence, rows.end, &err);
    while (code == ERROR_MEMORY) {
        code = evict_and_reserve(s, r, rows, true, &err);
        if (code != ERROR_MEMORY || s->running.count == 1) {
            break;
        }
        if (!pause_one_held_back(s)) {
            pause_youngest(s);
        }
        if (r->sequence == NULL) {
            return false;
        }
    }
    if (code == ERROR_MEMORY) {
        /* The cached copy of its own prefix is all that is left, and may hold a page of its own. */
        code = evict_and_reserve(s, r, rows, false, &err);
    }
    if (code != ERROR_NONE) {
        request_fail(r, code, &err);
    }
    return code == ERROR_NONE;
}
