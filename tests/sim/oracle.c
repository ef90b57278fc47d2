/* oracle.c: keeps a record of each request, on a clock that ticks at every note. */
#include "sim/oracle.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/log.h"

enum {
    MAX_RECORDS = 4096,
    MAX_DRAFTS = 8,
    NATIVE_PAGE_TOKENS = 64,
    HEADER_TOKENS = 64,
    MIN_AWAITED_TOKENS = 32,
    /* Each other user's request may take a place, and lose it in the same step for lack of memory.
     */
    MAX_UNEXCUSED_STEPS = 6,
};

typedef struct {
    const sim_request *open; /* until its end */
    uint64_t submitted_at, ended_at;
    ledger_scope scope;
    size_t n_prompt;
    size_t n_most;    /* entries that it can have held */
    ls_token *tokens; /* of one that ran to its end without a shift; else NULL */
    size_t n_computed, n_reused;
    bool has_turn_starts, is_from_tree;
    size_t n_unexcused_steps;
    /* A forecast lasts until the engine has none left. It may evict what goes on from `kept`. */
    bool is_forecast;
    ls_token *kept;
    size_t n_kept;
} record;

struct oracle {
    const machine *m;
    size_t page_tokens;
    uint64_t now, fault_at;
    uint64_t lost_at;       /* likewise, or when checkpoints were short */
    size_t n_crowded_steps; /* the machine's, when last seen */
    record records[MAX_RECORDS];
    size_t n_records;
    oracle_tally tally;
};

oracle_tally oracle_destroy(oracle *o) {
    const oracle_tally tally = o->tally;
    for (size_t i = 0; i < o->n_records; i++) {
        free(o->records[i].tokens);
        free(o->records[i].kept);
    }
    free(o);
    return tally;
}

void oracle_note_loss(oracle *o) {
    o->fault_at = o->lost_at = ++o->now;
}

void oracle_note_submit(oracle *o, const sim_request *c) {
    ASSERT(o->n_records < MAX_RECORDS);
    const ls_request_options *options = &c->options;
    const size_t n_context = o->m->options.context_tokens;
    const size_t n_most = options->n_prompt + size_min(options->max_tokens, n_context);
    o->records[o->n_records++] = (record){
        .open = c,
        .submitted_at = ++o->now,
        .ended_at = UINT64_MAX,
        .scope = options->scope,
        .n_prompt = options->n_prompt,
        .n_most = n_most,
        .has_turn_starts = options->n_turn_starts > 0,
    };
}

void oracle_note_forecast(oracle *o, const ls_forecast *forecast) {
    ASSERT(o->n_records < MAX_RECORDS);
    const size_t n_kept = ledger_common_count(forecast->tokens, forecast->earlier,
                                              size_min(forecast->n_tokens, forecast->n_earlier));
    ls_token *kept = malloc((n_kept + 1) * sizeof *kept);
    ASSERT(kept != NULL);
    memcpy(kept, forecast->tokens, n_kept * sizeof *kept);
    o->records[o->n_records++] = (record){.submitted_at = ++o->now,
                                          .ended_at = UINT64_MAX,
                                          .scope = forecast->scope,
                                          .n_most = forecast->n_tokens,
                                          .is_forecast = true,
                                          .kept = kept,
                                          .n_kept = n_kept};
}

/* Reuse */

static size_t common_count(const record *r, const ls_token *tokens, size_t n_tokens) {
    return ledger_cut_before(
        tokens, ledger_common_count(r->tokens, tokens, size_min(r->n_computed, n_tokens)));
}

/* The pages that `other` can have added beside those of `kept`. */
static size_t pages_beside(const oracle *o, const record *kept, const record *other) {
    const bool has_shared =
        other->is_from_tree && other->scope == kept->scope && other->submitted_at > kept->ended_at;
    const size_t n_shared = has_shared ? common_count(kept, other->tokens, other->n_reused) : 0;
    /* One more for the copy of a page that it ends in. */
    return size_div_up(other->n_most + MAX_DRAFTS, o->page_tokens) - n_shared / o->page_tokens + 1;
}

/* Eviction takes the least recently used first, so state stays while it fits in the pool with all
 * that has been used since. */
static bool must_have_stayed(const oracle *o, const record *kept, const record *asking) {
    size_t n_pages = size_div_up(kept->n_computed, o->page_tokens) + 1;
    for (const record *other = o->records; other < o->records + o->n_records; other++) {
        if (other != kept && other != asking && other->ended_at > kept->submitted_at) {
            n_pages += pages_beside(o, kept, other);
            if (other->n_kept > 0 && other->scope == kept->scope &&
                common_count(kept, other->kept, other->n_kept) == other->n_kept) {
                return false;
            }
        }
    }
    return kept->submitted_at > o->lost_at &&
           n_pages * o->page_tokens <= o->m->options.context_tokens;
}

static size_t header_start(const record *r) {
    for (size_t i = r->n_prompt; r->has_turn_starts && i > 0 && i + HEADER_TOKENS > r->n_prompt;
         i--) {
        if (r->tokens[i - 1] == SIM_TURN_START) {
            return i - 1;
        }
    }
    return 0;
}

/* The last count up to `n_shared` at which it has left a checkpoint, while there was room. */
static size_t last_checkpoint(const record *r, size_t n_shared) {
    const size_t places[] = {r->n_computed, r->n_prompt - 1, header_start(r), r->n_reused};
    size_t last = 0;
    for (size_t i = 0; i < COUNT_OF(places); i++) {
        const bool is_place = places[i] >= r->n_reused && !ledger_cuts_run(r->tokens, places[i]);
        last = is_place && places[i] <= n_shared ? size_max(last, places[i]) : last;
    }
    return last;
}

static void check_reuse(oracle *o, const record *asking, const sim_request *c) {
    const ls_request_options *options = &c->options;
    const size_t n_unscored =
        options->n_prompt - 1 - size_min(options->n_scored, options->n_prompt - 1);
    const size_t limit =
        options->reuse_cache ? size_min(n_unscored, options->max_reused_tokens) : 0;
    size_t n_promised = 0;
    for (const record *kept = o->records; kept < asking; kept++) {
        if (kept->tokens != NULL && kept->scope == asking->scope &&
            kept->ended_at < asking->submitted_at) {
            const size_t n_shared = common_count(kept, c->tokens, limit);
            const size_t n_usable =
                o->m->parts.ex->needs_checkpoints ? last_checkpoint(kept, n_shared) : n_shared;
            n_promised =
                n_usable > n_promised && must_have_stayed(o, kept, asking) ? n_usable : n_promised;
        }
    }
    if (c->usage.n_reused < n_promised) {
        fprintf(stderr, "a request of %zu tokens reused %zu (%s), but %zu must have been cached\n",
                options->n_prompt, c->usage.n_reused, ls_miss_name(c->usage.miss), n_promised);
        abort();
    }
    o->tally.n_promised_tokens += n_promised;
}

/* Which checkpoint makes way for another is a matter of chances, and promises nothing. */
static void note_crowding(oracle *o) {
    if (o->n_crowded_steps != o->m->n_crowded_steps) {
        o->n_crowded_steps = o->m->n_crowded_steps;
        o->lost_at = ++o->now;
    }
}

void oracle_note_end(oracle *o, const sim_request *c) {
    record *r = o->records;
    while (r->open != c) {
        r++;
    }
    note_crowding(o);
    r->open = NULL;
    if (c->finish == LS_FINISH_NONE) {
        return; /* it goes on until the next step */
    }
    r->ended_at = ++o->now;
    if (c->finish == LS_FINISH_CANCELLED || c->finish == LS_FINISH_ERROR) {
        return;
    }
    check_reuse(o, r, c);
    if (c->usage.n_shifts == 0) {
        r->tokens = malloc(c->n_tokens * sizeof *r->tokens);
        ASSERT(r->tokens != NULL);
        memcpy(r->tokens, c->tokens, c->n_tokens * sizeof *r->tokens);
        r->n_most = c->n_tokens;
        r->n_computed = c->n_tokens - (c->usage.n_generated > 0);
        r->n_reused = c->usage.n_reused;
        r->is_from_tree = c->usage.tier == LS_TIER_MEMORY;
    }
}

/* Waiting */

static size_t pages_of_request(const oracle *o, const ls_request *r) {
    return size_div_up(ledger_count(r->ledger) + MAX_DRAFTS, o->page_tokens) + 1;
}

static bool computes_prefix_of(const ls_request *running, const ls_request *waiting) {
    const size_t n_compared =
        size_min(ledger_count(running->ledger), ledger_count(waiting->ledger));
    const size_t n_common = ledger_common_count(ledger_entries(running->ledger),
                                                ledger_entries(waiting->ledger), n_compared);
    return running->scope == waiting->scope && n_common >= MIN_AWAITED_TOKENS &&
           n_common >= ledger_pending(running->ledger).begin;
}

static size_t count_in_group(const scheduler *s, uint64_t group) {
    size_t count = 0;
    for (const ls_request *r = s->running.first; r != NULL; r = r->next) {
        count += group != 0 && r->group == group;
    }
    return count;
}

/* A running request whose events go unread gives up its place and its memory, so it is no excuse.
 */
static bool may_wait(const oracle *o, const scheduler *s, const ls_request *waiting) {
    size_t n_places = 0;
    size_t n_own = 0, n_most = 0; /* places of its group, and of the largest */
    size_t n_pages = pages_of_request(o, waiting);
    for (const ls_request *r = s->running.first; r != NULL; r = r->next) {
        if (event_queue_room(r->events) > 0) {
            if (computes_prefix_of(r, waiting)) {
                return true;
            }
            n_places++;
            n_own += r->group != 0 && r->group == waiting->group;
            n_most = size_max(n_most, count_in_group(s, r->group));
            n_pages += pages_of_request(o, r);
        }
    }
    const machine_options *limits = &o->m->options;
    return !event_queue_is_half_empty(waiting->events) ||
           (n_places == limits->max_parallel && n_most < n_own + 2) ||
           (n_places > 0 && n_pages * o->page_tokens > limits->context_tokens);
}

static void log_queues(const scheduler *s) {
    const request_list *lists[] = {&s->running, &s->waiting};
    for (size_t i = 0; i < COUNT_OF(lists); i++) {
        for (const ls_request *r = lists[i]->first; r != NULL; r = r->next) {
            log_write(LOG_DEBUG, "%s: rank %" PRIu64 ", %zu of %zu computed, room for %zu events%s",
                      i == 0 ? "runs" : "waits", r->rank, request_computed_count(r),
                      ledger_count(r->ledger), event_queue_room(r->events),
                      r->lacks_memory ? ", lacks memory" : "");
        }
    }
}

static void check_waits(scheduler *s, void *context) {
    oracle *o = context;
    ASSERT(s->active_forecast == NULL || s->running.count + s->waiting.count == 0);
    o->tally.n_forecast_steps += s->active_forecast != NULL;
    for (record *r = o->records; r < o->records + o->n_records; r++) {
        if (r->is_forecast && r->ended_at == UINT64_MAX && s->forecasts.count == 0) {
            r->ended_at = ++o->now;
        }
        if (r->open == NULL) {
            continue;
        }
        const ls_request *waiting = s->waiting.first;
        while (waiting != NULL && waiting != r->open->handle) {
            waiting = waiting->next;
        }
        const bool met_fault = waiting != NULL && waiting->lacks_memory && s->running.count > 0 &&
                               o->fault_at > r->submitted_at;
        const bool is_excused = waiting == NULL || may_wait(o, s, waiting) || met_fault;
        o->tally.n_excused_waits += waiting != NULL && is_excused;
        r->n_unexcused_steps = is_excused ? 0 : r->n_unexcused_steps + 1;
        if (!is_excused) {
            log_queues(s);
        }
        if (r->n_unexcused_steps > MAX_UNEXCUSED_STEPS) {
            fprintf(stderr, "a request of %zu tokens waits for no reason, beside %zu running\n",
                    r->n_prompt, s->running.count);
            abort();
        }
    }
}

static void watch(void *context) {
    oracle *o = context;
    engine_run(o->m->engine, check_waits, o);
}

void oracle_note_step(oracle *o, bool has_worked) {
    note_crowding(o);
    for (record *r = o->records; r < o->records + o->n_records; r++) {
        r->ended_at = r->open == NULL && !r->is_forecast && r->ended_at == UINT64_MAX ? ++o->now
                                                                                      : r->ended_at;
    }
    for (size_t i = 0; !has_worked && i <= MAX_UNEXCUSED_STEPS; i++) {
        watch(o); /* nothing will change by itself */
    }
}

oracle *oracle_create(machine *m) {
    oracle *o = calloc(1, sizeof *o);
    ASSERT(o != NULL);
    o->m = m;
    m->during_step = watch;
    m->context = o;
    o->page_tokens = m->model->native != NULL ? NATIVE_PAGE_TOKENS : FAKE_PAGE_TOKENS;
    return o;
}
