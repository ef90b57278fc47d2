/* resume.c: a sequence from the tree or the tiers, and its checkpoints. All of it is in counts: a
 * sequence that resumes at n has the spans of [0, n) and the checkpoint that absorbed n. */
#include "engine/resume.h"

#include "cache/tree/checkpoint_price.h"
#include "engine/miss.h"

enum {
    /* Each failed read makes the tiers promise less; this bounds the work that is thrown away. */
    MAX_LOADS = 4,
    /* A client may send back a reply that differs only near its end. */
    REPLY_INTERVAL_TOKENS = 128,
};

void resume_publish(scheduler *s, ls_request *r, size_t n_entries) {
    prefix_tree_insert(s->tree, r->sequence, ledger_key_of(r->ledger), n_entries);
    r->n_shared = size_max(r->n_shared, n_entries);
}

void resume_keep(scheduler *s, ls_request *r, place_kind kind) {
    const checkpoint_place place = {request_computed_count(r), kind};
    if (place.n_entries > 0) {
        prefix_tree_checkpoint(s->tree, r->sequence, ledger_key_of(r->ledger), place, r->turn);
        r->n_shared = place.n_entries;
    }
}

void resume_pass_place(scheduler *s, ls_request *r) {
    const size_t n_computed = request_computed_count(r);
    const checkpoint_place *next = &r->places.items[r->next_place];
    if (r->next_place < r->places.count && next->n_entries <= n_computed) {
        r->next_place++;
        resume_keep(s, r, next->kind);
    } else if (request_is_decoding(r) &&
               n_computed >=
                   r->n_shared + checkpoint_price_interval(s->ex, REPLY_INTERVAL_TOKENS) &&
               prefix_tree_checkpoint_room(s->tree) > 0) {
        resume_keep(s, r, PLACE_INTERVAL);
    }
    if (n_computed >= r->n_awaited) {
        r->n_awaited = SIZE_MAX;
        resume_keep(s, r, PLACE_AWAITED);
    }
}

prefix_tree_mark resume_spare_running(scheduler *s) {
    const prefix_tree_mark mark = prefix_tree_now(s->tree);
    for (const ls_request *live = s->running.first; live != NULL; live = live->next) {
        prefix_tree_touch(s->tree, live->sequence, ledger_key_of(live->ledger), live->n_shared);
    }
    return mark;
}

/* After a failure the sequence may hold anything. */
static error_code renew_sequence(scheduler *s, ls_request *r, error_info *err) {
    if (r->sequence != NULL) {
        s->ex->verbs->sequence_destroy(s->ex, r->sequence);
        r->sequence = NULL;
    }
    return s->ex->verbs->sequence_create(s->ex, &r->sequence, err);
}

static error_code load_spans(scheduler *s, ls_request *r, size_t n_entries, error_info *err) {
    const ledger_key key = ledger_key_of(r->ledger);
    const prefix_tree_mark mark = resume_spare_running(s);
    ledger_range missing = {prefix_tree_attach(s->tree, r->sequence, key, n_entries), n_entries};
    error_code code = ERROR_NONE;
    while (missing.begin < missing.end &&
           (code = tiers_load_span(s->tiers, key, &missing, r->sequence, err)) == ERROR_MEMORY &&
           prefix_tree_evict(s->tree, size_max(ledger_range_count(missing), MIN_EVICTED_TOKENS),
                             mark)) {
    }
    return code;
}

static error_code load(scheduler *s, ls_request *r, size_t n_entries, error_info *err) {
    if (!s->ex->needs_checkpoints) {
        return load_spans(s, r, n_entries, err);
    }
    /* The checkpoint comes first: the room that spans need may push it out of the tiers. */
    exec_checkpoint *checkpoint = NULL;
    error_code code = ERROR_NONE;
    do {
        code =
            tiers_load_checkpoint(s->tiers, ledger_key_of(r->ledger), n_entries, &checkpoint, err);
    } while (code == ERROR_MEMORY && prefix_tree_evict_checkpoint(s->tree));
    if (code != ERROR_NONE) {
        return code == ERROR_MEMORY ? ERROR_LIMIT : code; /* waiting would not help */
    }
    code = load_spans(s, r, n_entries, err);
    if (code == ERROR_NONE) {
        code = s->ex->verbs->restore(s->ex, r->sequence, checkpoint, err);
    }
    s->ex->verbs->checkpoint_release(s->ex, checkpoint);
    return code;
}

/* Leaves `hit->n_reused` 0 and the sequence empty if the tiers have no more than the tree. */
static error_code resume_from_tiers(scheduler *s, ls_request *r, cache_hit *hit, error_info *err) {
    const ledger_key key = ledger_key_of(r->ledger);
    for (size_t i = 0; i < MAX_LOADS; i++) {
        const prefix_match held = prefix_tree_match(s->tree, key, hit->limit);
        const size_t n_stored = tiers_find(s->tiers, key, hit->limit, held.n_shared);
        if (n_stored <= held.n_usable) {
            break;
        }
        hit->n_promised = size_max(hit->n_promised, n_stored);
        const uint64_t n_disk_reads = tiers_measure(s->tiers).n_disk_reads;
        const error_code code = load(s, r, n_stored, err);
        if (code == ERROR_NONE) {
            hit->n_reused = n_stored;
            hit->tier =
                tiers_measure(s->tiers).n_disk_reads > n_disk_reads ? LS_TIER_DISK : LS_TIER_RAM;
            break;
        }
        if (code == ERROR_MEMORY && s->running.count > 0) {
            s->ex->verbs->sequence_destroy(s->ex, r->sequence);
            r->sequence = NULL;
            break;
        }
        TRY(renew_sequence(s, r, err));
    }
    return ERROR_NONE;
}

static error_code resume_from_tree(scheduler *s, ls_request *r, cache_hit *hit, error_info *err) {
    const ledger_key key = ledger_key_of(r->ledger);
    const size_t n_usable = prefix_tree_match(s->tree, key, hit->limit).n_usable;
    hit->n_promised = size_max(hit->n_promised, n_usable);
    const size_t n_attached = prefix_tree_attach(s->tree, r->sequence, key, n_usable);
    if (n_attached > 0 && s->ex->needs_checkpoints) {
        const exec_checkpoint *checkpoint = prefix_tree_checkpoint_at(s->tree, key, n_attached);
        if (checkpoint == NULL ||
            s->ex->verbs->restore(s->ex, r->sequence, checkpoint, err) != ERROR_NONE) {
            return renew_sequence(s, r, err);
        }
    }
    hit->n_reused = n_attached;
    hit->tier = n_attached > 0 ? LS_TIER_MEMORY : LS_TIER_NONE;
    return ERROR_NONE;
}

static bool is_users(const void *context, size_t index) {
    const ls_request *r = context;
    return turns_is_users(r->rules->tok, ledger_entries(r->ledger) + index, r->n_given - index);
}

static void find_places(scheduler *s, ls_request *r, size_t n_shared) {
    const place_query query = {
        .entries = ledger_entries(r->ledger),
        .n_prompt = r->n_given,
        .n_resumed = request_computed_count(r),
        .n_shared = n_shared,
        .n_room = prefix_tree_checkpoint_room(s->tree),
        .turn_starts = r->turn_starts.ids,
        .n_turn_starts = r->turn_starts.count,
        .is_users = is_users,
        .context = r,
        .goes_on = r->is_forecast,
    };
    r->places.count = r->next_place = 0;
    r->n_awaited = SIZE_MAX;
    if (query.n_room > 0) {
        checkpoint_places_find(&query, &r->places);
        checkpoint_price_thin(s->ex, &query, &r->places);
        checkpoint_places_leave_runs(&query, &r->places);
    }
    while (r->next_place < r->places.count &&
           r->places.items[r->next_place].n_entries <= query.n_resumed) {
        prefix_tree_expect(s->tree, ledger_key_of(r->ledger), r->places.items[r->next_place++],
                           r->turn);
    }
}

error_code resume_request(scheduler *s, ls_request *r, uint64_t now_ns, error_info *err) {
    const ledger_key key = ledger_key_of(r->ledger);
    cache_hit hit = miss_survey(s, r);
    slot_state *slots = NULL;
    TRY(slot_table_open(&s->slots, r->scope, &slots, err));
    TRY(renew_sequence(s, r, err));
    if (s->tiers != NULL && (!s->ex->needs_checkpoints || prefix_tree_checkpoint_room(s->tree))) {
        TRY(resume_from_tiers(s, r, &hit, err));
        if (r->sequence == NULL) {
            return ERROR_NONE;
        }
    }
    if (hit.n_reused == 0) {
        TRY(resume_from_tree(s, r, &hit, err));
    }
    if (!r->has_started) {
        miss_explain(s, r, &hit);
        slot_table_enter(&s->slots, slots, r);
    }
    request_start(r, hit.n_reused, now_ns);
    r->n_shared = hit.n_reused;

    const bool was_loaded = hit.tier == LS_TIER_RAM || hit.tier == LS_TIER_DISK;
    if (was_loaded) {
        resume_keep(s, r, PLACE_AWAITED);
    }
    const size_t n_shared =
        ledger_cut_before(key.entries, size_min(hit.parting.n_shared, ledger_count(r->ledger) - 1));
    r->turn = r->is_forecast
                  ? prefix_tree_last_turn(s->tree, key, n_shared)
                  : prefix_tree_begin_turn(s->tree, key, size_max(n_shared, hit.n_reused));
    find_places(s, r, n_shared);
    return ERROR_NONE;
}
