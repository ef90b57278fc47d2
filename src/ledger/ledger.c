/* ledger.c: the append-only list of tokens, and the one function that updates its followers. */
#include "ledger/ledger.h"

#include <string.h>

#include "base/mem.h"

struct ledger {
    ledger_entry *entries;
    size_t n_entries;
    size_t n_computed;
    size_t capacity;
    ledger_scope scope;
    ledger_map map;
    ledger_run runs[];
};

error_code ledger_create(const ledger_entry *entries, size_t n_entries, size_t capacity,
                         ledger **out, error_info *err) {
    ASSERT(n_entries <= capacity);
    const size_t n_runs = ledger_find_runs(entries, n_entries, NULL);
    ledger *l = mem_alloc(1, sizeof *l + n_runs * sizeof *l->runs);
    ledger_entry *copy = mem_resize(NULL, capacity, sizeof *copy); /* not zeroed, so not touched */
    if (l == NULL || copy == NULL) {
        mem_free(l);
        mem_free(copy);
        return error_memory(err);
    }
    if (n_entries > 0) {
        memcpy(copy, entries, n_entries * sizeof *copy);
    }
    *l = (ledger){.entries = copy, .n_entries = n_entries, .capacity = capacity};
    l->map = (ledger_map){.runs = l->runs, .n_runs = n_runs};
    ledger_find_runs(entries, n_runs > 0 ? n_entries : 0, l->runs);
    *out = l;
    return ERROR_NONE;
}

void ledger_destroy(ledger *l) {
    if (l != NULL) {
        mem_free(l->entries);
        mem_free(l);
    }
}

void ledger_set_scope(ledger *l, ledger_scope scope) {
    l->scope = scope;
}

void ledger_set_stand_in(ledger *l, uint32_t token) {
    l->map.stand_in = token;
}

ledger_map ledger_map_of(const ledger *l) {
    return l->map;
}

const ledger_entry *ledger_entries(const ledger *l) {
    return l->entries;
}

ledger_key ledger_key_of(const ledger *l) {
    return (ledger_key){l->entries, l->scope};
}

size_t ledger_count(const ledger *l) {
    return l->n_entries;
}

size_t ledger_room(const ledger *l) {
    return l->capacity - l->n_entries;
}

void ledger_append(ledger *l, ledger_entry entry) {
    ASSERT(ledger_room(l) > 0 && !ledger_is_row(entry));
    l->entries[l->n_entries++] = entry;
}

ledger_range ledger_pending(const ledger *l) {
    return (ledger_range){l->n_computed, l->n_entries};
}

void ledger_commit(ledger *l, size_t n_entries) {
    ASSERT(n_entries <= l->n_entries - l->n_computed);
    l->n_computed += n_entries;
}

void ledger_uncommit_all(ledger *l) {
    l->n_computed = 0;
}

size_t ledger_common_count(const ledger_entry *a, const ledger_entry *b, size_t n_entries) {
    enum { STRIDE = 64 };
    size_t n_common = 0;
    while (n_entries - n_common >= STRIDE &&
           memcmp(a + n_common, b + n_common, STRIDE * sizeof *a) == 0) {
        n_common += STRIDE;
    }
    while (n_common < n_entries && a[n_common] == b[n_common]) {
        n_common++;
    }
    return n_common;
}

static void forget(const ledger *l, follower *f, ledger_range range) {
    if (ledger_range_count(range) > 0) {
        ASSERT(f->verbs->forget != NULL);
        f->verbs->forget(f, l->entries, range);
    }
}

bool ledger_follow(const ledger *l, size_t n_entries, follower *f) {
    ASSERT(n_entries <= l->n_entries);
    const ledger_range wanted = {n_entries - size_min(n_entries, f->window), n_entries};

    /* A follower grows only at its end, so it starts over unless it holds the window's start. */
    if (wanted.begin < f->held.begin || wanted.begin >= f->held.end) {
        forget(l, f, f->held);
        f->held = (ledger_range){wanted.begin, wanted.begin};
    }
    if (f->held.end > wanted.end) {
        forget(l, f, (ledger_range){wanted.end, f->held.end});
        f->held.end = wanted.end;
    }
    forget(l, f, (ledger_range){f->held.begin, wanted.begin});
    f->held.begin = wanted.begin;

    if (f->held.end < wanted.end) {
        const ledger_range missing = {f->held.end, wanted.end};
        const size_t n_absorbed = f->verbs->absorb(f, l->entries, missing);
        ASSERT(n_absorbed <= ledger_range_count(missing));
        f->held.end += n_absorbed;
    }
    return f->held.end == wanted.end;
}
