/* precompute.c: which forecast runs, and what it may take from the cache. */
#include "engine/precompute.h"

#include "base/log.h"
#include "engine/resume.h"
#include "sample/settings.h"

enum {
    MAX_FORECASTS = 16,
    /* A conversation that has not come back within so many requests is taken to be over. */
    MAX_AGE_REQUESTS = 16,
    /* Fewer tokens are not worth a checkpoint. */
    MIN_TOKENS = 8,
};

static const uint64_t MAX_DELAY_MS = (uint64_t)1 << 40;

error_code precompute_create(const request_rules *rules, const ls_forecast *given, ls_request **out,
                             error_info *err) {
    if (given->delay_ms > MAX_DELAY_MS) {
        return error_set(err, ERROR_INPUT, "the forecast's delay is over 2^40 ms");
    }
    const ls_request_options options = {.prompt = given->tokens,
                                        .n_prompt = given->n_tokens,
                                        .sampling = sampling_defaults((value){0}),
                                        .slot = LS_SLOT_ANY,
                                        .scope = given->scope,
                                        .images = given->images,
                                        .n_images = given->n_images};
    TRY(request_create(rules, &options, false, out, err));
    ls_request *r = *out;
    request_disown(r);
    r->has_started = r->is_forecast = true;
    const size_t n_kept = ledger_common_count(given->tokens, given->earlier,
                                              size_min(given->n_tokens, given->n_earlier));
    const size_t n_opening = turns_count_opening(rules->tok, given->tokens, given->n_tokens);
    r->forecast = (forecast_terms){
        .superseded = {n_kept, n_kept < given->n_earlier,
                       n_kept < given->n_earlier ? given->earlier[n_kept] : 0},
        .n_identifying = size_max(n_kept, n_opening),
        .due_ns = given->delay_ms * 1000000,
    };
    return ERROR_NONE;
}

static void stop(scheduler *s, place_kind kind) {
    ls_request *r = s->active_forecast;
    if (request_computed_count(r) > r->forecast.n_resumed) {
        resume_keep(s, r, kind);
        prefix_tree_end_turn(s->tree, ledger_key_of(r->ledger), request_computed_count(r));
    }
    s->ex->verbs->sequence_destroy(s->ex, r->sequence);
    r->sequence = NULL;
    ledger_uncommit_all(r->ledger);
    s->active_forecast = NULL;
}

void precompute_yield(scheduler *s) {
    if (s->active_forecast != NULL) {
        stop(s, PLACE_END);
    }
}

static void drop(scheduler *s, ls_request *r) {
    if (r == s->active_forecast) {
        precompute_yield(s);
    }
    request_list_remove(&s->forecasts, r);
    request_disown(r);
}

void precompute_fail(scheduler *s) {
    drop(s, s->active_forecast);
}

void precompute_drop_scope(scheduler *s, ledger_scope scope) {
    for (ls_request *r = s->forecasts.first, *next = NULL; r != NULL; r = next) {
        next = r->next;
        if (r->scope == scope) {
            drop(s, r);
        }
    }
}

void precompute_drop_all(scheduler *s) {
    while (s->forecasts.first != NULL) {
        drop(s, s->forecasts.first);
    }
}

static bool replaces(const ls_request *newer, const ls_request *older) {
    const size_t n = older->forecast.n_identifying;
    return newer->scope == older->scope && n <= ledger_count(newer->ledger) &&
           ledger_common_count(ledger_entries(newer->ledger), ledger_entries(older->ledger), n) ==
               n;
}

void precompute_add(scheduler *s, ls_request *forecast, uint64_t now_ns) {
    precompute_yield(s);
    for (ls_request *r = s->forecasts.first, *next = NULL; r != NULL; r = next) {
        next = r->next;
        if (replaces(forecast, r) || (next == NULL && s->forecasts.count == MAX_FORECASTS)) {
            drop(s, r);
        }
    }
    forecast->forecast.due_ns += forecast->forecast.due_ns > 0 ? now_ns : 0;
    forecast->forecast.n_earlier_requests = s->n_arrivals;
    request_list_insert(&s->forecasts, forecast, s->forecasts.first);
}

/* Spans that only the tiers have would take room from other conversations. */
static bool is_worthwhile(const scheduler *s, const ls_request *r) {
    const ledger_key key = ledger_key_of(r->ledger);
    const size_t n_entries = ledger_count(r->ledger);
    const size_t n_held = prefix_tree_match(s->tree, key, n_entries).n_shared;
    return s->n_arrivals - r->forecast.n_earlier_requests <= MAX_AGE_REQUESTS &&
           n_held + MIN_TOKENS <= n_entries &&
           (!s->ex->needs_checkpoints || prefix_tree_checkpoint_room(s->tree) > 0) &&
           (s->tiers == NULL || tiers_find(s->tiers, key, n_entries, n_held) <= n_held);
}

bool precompute_start(scheduler *s, uint64_t now_ns) {
    for (ls_request *r = s->forecasts.first, *next = NULL; r != NULL && s->active_forecast == NULL;
         r = next) {
        next = r->next;
        error_info ignored;
        if (r->forecast.due_ns > now_ns) {
            continue;
        }
        if (is_worthwhile(s, r) && resume_request(s, r, now_ns, &ignored) == ERROR_NONE) {
            r->forecast.n_resumed = request_computed_count(r);
            r->started_ns = now_ns;
            s->active_forecast = r;
        } else {
            drop(s, r);
        }
    }
    return s->active_forecast != NULL;
}

static bool reserve(scheduler *s, ls_request *r, ledger_range rows) {
    error_info ignored;
    error_code code = s->ex->verbs->reserve(s->ex, r->sequence, rows.end, &ignored);
    if (code != ERROR_MEMORY) {
        return code == ERROR_NONE;
    }
    const ledger_key key = ledger_key_of(r->ledger);
    const prefix_tree_mark mark = prefix_tree_now(s->tree);
    prefix_tree_touch(s->tree, r->sequence, key, r->n_shared);
    const size_t n_evicted = size_max(ledger_range_count(rows), MIN_EVICTED_TOKENS);
    do {
        code = s->ex->verbs->reserve(s->ex, r->sequence, rows.end, &ignored);
    } while (code == ERROR_MEMORY &&
             prefix_tree_evict_stale(s->tree, n_evicted, mark, key, r->forecast.superseded));
    return code == ERROR_NONE;
}

bool precompute_reserve(scheduler *s, size_t max_rows, exec_item *item) {
    ls_request *r = s->active_forecast;
    ledger_range rows = request_fewest_rows(r);
    const size_t end =
        size_min(size_min(ledger_count(r->ledger), rows.begin + max_rows), request_next_stop(r, 0));
    rows.end = size_max(rows.end, request_step_end(r, end));
    if (!reserve(s, r, rows)) {
        drop(s, r);
        return false;
    }
    *item = request_item(r, rows);
    return true;
}

void precompute_commit(scheduler *s, size_t n_rows, uint64_t now_ns) {
    ls_request *r = s->active_forecast;
    s->ex->verbs->commit(s->ex, r->sequence, n_rows);
    ledger_commit(r->ledger, n_rows);
    const size_t n_computed = request_computed_count(r);
    if (n_computed < ledger_count(r->ledger)) {
        resume_pass_place(s, r);
        return;
    }
    log_write(LOG_INFO, "computed %zu tokens ahead in %.3f s, for a next prompt of over %zu",
              n_computed - r->forecast.n_resumed, (double)(now_ns - r->started_ns) * 1e-9,
              n_computed);
    stop(s, PLACE_HEADER);
    drop(s, r);
}

uint64_t precompute_wait_ns(const scheduler *s, uint64_t now_ns) {
    uint64_t due_ns = UINT64_MAX;
    for (const ls_request *r = s->forecasts.first; r != NULL; r = r->next) {
        due_ns = r->forecast.due_ns < due_ns ? r->forecast.due_ns : due_ns;
    }
    return due_ns == UINT64_MAX ? due_ns : due_ns - (due_ns < now_ns ? due_ns : now_ns);
}

size_t precompute_count(const scheduler *s, ledger_scope scope, uint64_t now_ns) {
    size_t count = 0;
    for (const ls_request *r = s->forecasts.first; r != NULL; r = r->next) {
        count += r->scope == scope && r->forecast.due_ns <= now_ns;
    }
    return count;
}
