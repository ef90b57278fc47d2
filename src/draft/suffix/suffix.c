/* suffix.c: gathers a bounded number of matches, and has them vote on one token after another.
 *
 * Matches come from the ledger's index, from the history's, from the copy that is under way, and
 * from around the place where the last long copy broke off. The last kind picks a file up again one
 * token after an edit. Odds are learned from the ledger, whether or not drafts were verified. */
#include "draft/suffix/suffix.h"

#include "base/mem.h"
#include "draft/suffix/edits.h"
#include "draft/suffix/history.h"
#include "draft/suffix/odds.h"

enum {
    MAX_COMPARED = 64, /* entries; only the copy under way knows of a longer match */
    /* A copy is worth resuming after this many entries, or this many if it was itself resumed. */
    MIN_COPY = 12,
    MIN_RESUMED_COPY = 4,
    MAX_EDIT = 96, /* entries, inserted or left out */
    MAX_MATCHES = 2 * MAX_SUFFIX_PLACES + 3,
};

/* The last `length` entries of the sequence were also those before `place`. */
typedef struct {
    bool is_shared; /* the place is the history's, and counts what that has dropped too */
    bool is_resumed;
    size_t place, length;
} match;

/* What the requests of one scope have taught it. */
typedef struct scope_memory scope_memory;
struct scope_memory {
    scope_memory *next;
    ledger_scope scope;
    suffix_history history;
    suffix_odds odds;
};

typedef struct {
    drafter base;
    size_t history_tokens;
    scope_memory *scopes; /* a list */
} suffix_drafter;

typedef struct {
    draft_state base;
    scope_memory *memory;
    suffix_index index;
    size_t n_given; /* entries before the reply */
    suffix_odds odds;
    suffix_edits edits;

    /* The last draft, made after `n_drafted_at` entries, and the best match for each token. */
    size_t n_drafted_at, n_tokens;
    ledger_entry tokens[DRAFT_MAX_TOKENS];
    suffix_grounds grounds[DRAFT_MAX_TOKENS];
    match leaders[DRAFT_MAX_TOKENS];

    match copy;         /* under way, if its length is not 0 */
    match broken;       /* the last long copy, at the entry that differed... */
    size_t n_broken_at; /* ...after this many of the sequence; or 0 */
    bool is_break_explained;
} suffix_state;

/* The texts, and the matches for the end of one of them. */
typedef struct {
    const suffix_history *history;
    const ledger_entry *entries;
    size_t n_entries;
    const ledger_entry *drafted; /* what follows `entries` */
    const suffix_edits *edits;
    match matches[MAX_MATCHES];
    size_t n_matches;
} search;

/* A copy that reaches the ledger's end goes on into the draft, which continues a repetition.
 * One that reaches an image ends there. */
static ledger_entry entry_at(const search *s, bool is_shared, size_t index) {
    if (!is_shared) {
        const ledger_entry entry =
            index < s->n_entries ? s->entries[index] : s->drafted[index - s->n_entries];
        return ledger_is_row(entry) ? HISTORY_GAP : entry;
    }
    const suffix_history *h = s->history;
    const bool is_held = index >= h->n_dropped && index - h->n_dropped < h->n_entries;
    return is_held ? h->text[index - h->n_dropped] : HISTORY_GAP;
}

static ledger_entry guess_of(const search *s, match m) {
    return suffix_edits_apply(s->edits, entry_at(s, m.is_shared, m.place));
}

static match_kind kind_of(match m) {
    return m.is_resumed && m.length < MIN_COPY ? MATCH_RESUMED
           : m.is_shared                       ? MATCH_SHARED
                                               : MATCH_OWN;
}

static match measure(const search *s, bool is_shared, size_t place) {
    const size_t limit = size_min(size_min(place, s->n_entries), MAX_COMPARED);
    size_t length = 0;
    while (length < limit &&
           entry_at(s, is_shared, place - 1 - length) == s->entries[s->n_entries - 1 - length]) {
        length++;
    }
    return (match){is_shared, false, place, length};
}

static bool has(const search *s, bool is_shared, size_t place) {
    for (const match *m = s->matches; m < s->matches + s->n_matches; m++) {
        if (m->is_shared == is_shared && m->place == place) {
            return true;
        }
    }
    return false;
}

static void add_indexed(search *s, const suffix_index *index, bool is_shared) {
    size_t places[MAX_SUFFIX_PLACES];
    const size_t n_places = suffix_index_find(index, s->entries, s->n_entries, places);
    for (size_t i = 0; i < n_places; i++) {
        const size_t place = places[i] + (is_shared ? s->history->n_dropped : 0);
        if (!has(s, is_shared, place)) {
            s->matches[s->n_matches] = measure(s, is_shared, place);
            s->n_matches += s->matches[s->n_matches].length > 0;
        }
    }
}

/* The best match from where the copy broke off onwards: long, and then near. Right after the break,
 * with nothing to go by, one token has most likely taken the place of another. */
static void add_resumed(search *s, match broken, size_t n_since) {
    match best = {broken.is_shared, true, broken.place + 1, 0};
    size_t best_score = 0;
    const size_t end = broken.is_shared ? SIZE_MAX : s->n_entries;
    for (size_t skip = 0; skip < MAX_EDIT && broken.place + skip < end; skip++) {
        const match m = measure(s, broken.is_shared, broken.place + skip);
        const size_t shift = size_min(skip, skip > n_since ? skip - n_since : n_since - skip);
        const size_t score = m.length > 0 ? m.length * MAX_EDIT / 4 + MAX_EDIT - shift : 0;
        if (score > best_score) {
            best = (match){m.is_shared, true, m.place, m.length};
            best_score = score;
        }
    }
    if ((best_score > 0 || n_since == 1) && best.place < end &&
        !has(s, best.is_shared, best.place)) {
        s->matches[s->n_matches++] = best;
    }
}

static void gather(search *s, const suffix_state *state) {
    if (state->copy.length > 0) {
        s->matches[s->n_matches++] = state->copy;
    }
    const size_t n_since = s->n_entries - state->n_broken_at;
    const bool has_resumed = state->copy.is_resumed && state->copy.length >= MIN_RESUMED_COPY;
    if (state->n_broken_at > 0 && n_since <= MAX_EDIT && !has_resumed) {
        add_resumed(s, state->broken, n_since);
    }
    add_indexed(s, &state->index, false);
    add_indexed(s, &s->history->index, true);
}

/* Keeps the matches that say the winning token, each moved past it. False if none says anything.
 * Of equals the first wins, which is the most recent. */
static bool vote(search *s, ledger_entry *token, suffix_grounds *grounds, match *leader) {
    ledger_entry says[MAX_MATCHES];
    float weights[MAX_MATCHES];
    float total = 0;
    for (size_t i = 0; i < s->n_matches; i++) {
        const match m = s->matches[i];
        says[i] = guess_of(s, m);
        weights[i] = says[i] != HISTORY_GAP ? suffix_weight(kind_of(m), m.length) : 0;
        total += weights[i];
    }
    float best = 0;
    for (size_t i = 0; i < s->n_matches && 2 * best < total; i++) {
        float sum = 0;
        for (size_t j = i; j < s->n_matches; j++) {
            sum += says[j] == says[i] ? weights[j] : 0;
        }
        *token = sum > best ? says[i] : *token;
        best = sum > best ? sum : best;
    }
    if (best == 0) {
        return false;
    }
    size_t n_kept = 0;
    float heaviest = 0;
    for (size_t i = 0; i < s->n_matches; i++) {
        match m = s->matches[i];
        if (says[i] == *token) {
            *leader = weights[i] > heaviest ? m : *leader;
            heaviest = weights[i] > heaviest ? weights[i] : heaviest;
            m.place++;
            m.length++;
            s->matches[n_kept++] = m;
        }
    }
    s->n_matches = n_kept;
    const bool is_edited = *token != entry_at(s, leader->is_shared, leader->place);
    *grounds = (suffix_grounds){is_edited ? MATCH_EDITED : kind_of(*leader), leader->length, n_kept,
                                best / total};
    return true;
}

/* `m` has held up to `at`. If it goes on right after the last break, one token replaced another. */
static void explain_break(suffix_state *state, const search *s, match m, size_t at) {
    const match broken = state->broken;
    const size_t n_since = at - state->n_broken_at;
    if (state->n_broken_at > 0 && !state->is_break_explained && m.is_shared == broken.is_shared &&
        m.place == broken.place + n_since && m.length + 1 == n_since && m.length > 1) {
        const ledger_entry source = entry_at(s, broken.is_shared, broken.place);
        if (source != HISTORY_GAP) {
            suffix_edits_note(&state->edits, source, s->entries[state->n_broken_at]);
        }
        state->is_break_explained = true;
    }
}

/* Judges the last draft, and follows its copy through the entries that have come since. */
static void learn(suffix_state *state, const search *s) {
    const size_t n_known = size_min(state->n_tokens, s->n_entries - state->n_drafted_at);
    if (n_known == 0) {
        state->copy.length *= s->n_entries == state->n_drafted_at;
        return;
    }
    const size_t n_hits =
        ledger_common_count(state->tokens, s->entries + state->n_drafted_at, n_known);
    const size_t n_judged = size_min(n_hits + 1, n_known);
    for (size_t i = 0; i < n_judged; i++) {
        suffix_odds_observe(&state->odds, state->grounds[i], i < n_hits);
        suffix_odds_observe(&state->memory->odds, state->grounds[i], i < n_hits);
        const ledger_entry came = s->entries[state->n_drafted_at + i];
        if (came == entry_at(s, state->leaders[i].is_shared, state->leaders[i].place)) {
            suffix_edits_note(&state->edits, came, came);
        }
    }
    match m = state->leaders[n_judged - 1];
    size_t at = state->n_drafted_at + n_judged - 1;
    for (; at < s->n_entries && guess_of(s, m) == s->entries[at]; at++) {
        m.place++;
        m.length++;
    }
    explain_break(state, s, m, at);
    state->copy = at == s->n_entries ? m : (match){0};
    if (at < s->n_entries && m.length >= (m.is_resumed ? MIN_RESUMED_COPY : MIN_COPY)) {
        state->broken = m;
        state->n_broken_at = at;
        state->is_break_explained = false;
    }
}

static void propose_one(const draft_job *job) {
    suffix_state *state = (suffix_state *)job->state;
    draft *out = job->out;
    search s = {&state->memory->history,
                ledger_entries(job->ledger),
                ledger_count(job->ledger),
                out->tokens,
                &state->edits,
                .n_matches = 0};
    learn(state, &s);
    ledger_follow(job->ledger, s.n_entries, &state->base.follower);
    gather(&s, state);
    size_t n = 0;
    while (n < job->max_tokens &&
           vote(&s, &out->tokens[n], &state->grounds[n], &state->leaders[n])) {
        state->tokens[n] = out->tokens[n];
        out->confidences[n] = suffix_chance(&state->odds, &state->memory->odds, state->grounds[n]);
        n++;
    }
    state->n_drafted_at = s.n_entries;
    state->n_tokens = out->n_tokens = n;
}

static error_code propose(drafter *d, const draft_job *jobs, size_t n_jobs, error_info *err) {
    (void)d;
    (void)err;
    for (size_t i = 0; i < n_jobs; i++) {
        propose_one(&jobs[i]);
    }
    return ERROR_NONE;
}

/* The last place is left out, since nothing follows it yet. */
static size_t absorb(follower *f, const ledger_entry *entries, ledger_range range) {
    suffix_index_extend(&((suffix_state *)f)->index, entries, range.end - 1);
    return ledger_range_count(range);
}

static void reset(drafter *d, draft_state *base) {
    static const follower_verbs FOLLOWER_VERBS = {.absorb = absorb};
    (void)d;
    suffix_state *state = (suffix_state *)base;
    base->follower = (follower){.verbs = &FOLLOWER_VERBS, .window = SIZE_MAX};
    suffix_index_clear(&state->index);
    state->n_tokens = state->copy.length = state->n_broken_at = 0;
}

static void state_destroy(drafter *d, draft_state *base, const ledger *l) {
    suffix_state *state = (suffix_state *)base;
    (void)d;
    suffix_history_add(&state->memory->history, ledger_entries(l) + state->n_given,
                       ledger_count(l) - state->n_given);
    suffix_index_free(&state->index);
    mem_free(state);
}

static scope_memory *find_memory(const suffix_drafter *d, ledger_scope scope) {
    scope_memory *memory = d->scopes;
    while (memory != NULL && memory->scope != scope) {
        memory = memory->next;
    }
    return memory;
}

static error_code add_memory(suffix_drafter *d, ledger_scope scope, error_info *err) {
    scope_memory *memory = mem_alloc(1, sizeof *memory);
    if (memory == NULL) {
        return error_memory(err);
    }
    const error_code code = suffix_history_init(&memory->history, d->history_tokens, err);
    if (code != ERROR_NONE) {
        suffix_history_free(&memory->history);
        mem_free(memory);
        return code;
    }
    memory->scope = scope;
    memory->next = d->scopes;
    d->scopes = memory;
    return ERROR_NONE;
}

static void forget(drafter *d, ledger_scope scope) {
    scope_memory *memory = find_memory((suffix_drafter *)d, scope);
    if (memory != NULL) {
        suffix_history_clear(&memory->history);
    }
}

static error_code state_create(drafter *d, const ledger *l, draft_state **out, error_info *err) {
    const ledger_scope scope = ledger_key_of(l).scope;
    if (find_memory((suffix_drafter *)d, scope) == NULL) {
        TRY(add_memory((suffix_drafter *)d, scope, err));
    }
    suffix_state *state = mem_alloc(1, sizeof *state);
    if (state == NULL) {
        return error_memory(err);
    }
    state->memory = find_memory((suffix_drafter *)d, scope);
    state->n_given = ledger_count(l);
    const error_code code = suffix_index_init(&state->index, ledger_count(l) + ledger_room(l), err);
    if (code != ERROR_NONE) {
        state_destroy(d, &state->base, l);
        return code;
    }
    reset(d, &state->base);
    ledger_follow(l, ledger_count(l), &state->base.follower);
    *out = &state->base;
    return ERROR_NONE;
}

static void destroy(drafter *d) {
    for (scope_memory *memory = ((suffix_drafter *)d)->scopes, *next = NULL; memory != NULL;
         memory = next) {
        next = memory->next;
        suffix_history_free(&memory->history);
        mem_free(memory);
    }
    mem_free(d);
}

error_code suffix_drafter_create(size_t history_tokens, drafter **out, error_info *err) {
    static const drafter_verbs VERBS = {destroy, state_create,       state_destroy,
                                        reset,   .propose = propose, .forget = forget};
    suffix_drafter *d = mem_alloc(1, sizeof *d);
    if (d == NULL) {
        return error_memory(err);
    }
    d->base = (drafter){&VERBS, history_tokens > 0 ? "suffix" : "ngram-simple", DRAFT_MAX_TOKENS,
                        .is_free = true};
    d->history_tokens = history_tokens;
    *out = &d->base;
    return ERROR_NONE;
}
