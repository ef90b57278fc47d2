/* token_counts.c: a sparse set, so that entering, leaving and listing cost what they touch. */
#include "sample/token_counts.h"

#include "base/mem.h"

static size_t absorb(follower *f, const ledger_entry *entries, ledger_range range) {
    token_counts *counts = (token_counts *)f;
    for (size_t i = range.begin; i < range.end; i++) {
        if (ledger_is_row(entries[i])) {
            continue;
        }
        uint32_t *place = &counts->places[entries[i]];
        if (*place >= counts->n_items || counts->items[*place].token != entries[i]) {
            *place = (uint32_t)counts->n_items++;
            counts->items[*place] = (token_count){entries[i], 0};
        }
        counts->items[*place].count++;
    }
    return ledger_range_count(range);
}

static void forget(follower *f, const ledger_entry *entries, ledger_range range) {
    token_counts *counts = (token_counts *)f;
    for (size_t i = range.begin; i < range.end; i++) {
        if (ledger_is_row(entries[i])) {
            continue;
        }
        const uint32_t place = counts->places[entries[i]];
        if (--counts->items[place].count == 0) {
            counts->items[place] = counts->items[--counts->n_items];
            counts->places[counts->items[place].token] = place;
        }
    }
}

error_code token_counts_init(token_counts *counts, size_t n_vocab, size_t window, error_info *err) {
    static const follower_verbs VERBS = {absorb, forget};
    *counts = (token_counts){
        .follower = {.verbs = &VERBS, .window = window},
        .items = mem_resize(NULL, size_min(n_vocab, window), sizeof *counts->items),
        .places = mem_alloc(n_vocab, sizeof *counts->places),
    };
    return counts->items != NULL && counts->places != NULL ? ERROR_NONE : error_memory(err);
}

void token_counts_free(token_counts *counts) {
    mem_free(counts->items);
    mem_free(counts->places);
}

/* The drafts that are inside the window. */
static ledger_range entering(const follower *f, size_t n_drafts) {
    return (ledger_range){n_drafts - size_min(n_drafts, f->window), n_drafts};
}

/* The entries that they push out of it. */
static ledger_range leaving(const follower *f, size_t n_drafts) {
    const size_t room = f->window - size_min(n_drafts, f->window);
    return (ledger_range){f->held.begin, f->held.end - size_min(ledger_range_count(f->held), room)};
}

void token_counts_slide(token_counts *counts, const ledger *l, const ledger_entry *drafts,
                        size_t n_drafts) {
    follower *f = &counts->follower;
    forget(f, ledger_entries(l), leaving(f, n_drafts));
    absorb(f, drafts, entering(f, n_drafts));
}

void token_counts_slide_back(token_counts *counts, const ledger *l, const ledger_entry *drafts,
                             size_t n_drafts) {
    follower *f = &counts->follower;
    forget(f, drafts, entering(f, n_drafts));
    absorb(f, ledger_entries(l), leaving(f, n_drafts));
}
