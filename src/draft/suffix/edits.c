/* edits.c: an edit is believed from its second time in a row. */
#include "draft/suffix/edits.h"

enum { MIN_SEEN = 2 };

static size_t find(const suffix_edits *e, ledger_entry from) {
    size_t i = 0;
    while (i < MAX_SUFFIX_EDITS && (e->items[i].from != from || e->items[i].n_seen == 0)) {
        i++;
    }
    return i;
}

void suffix_edits_note(suffix_edits *e, ledger_entry from, ledger_entry to) {
    size_t i = find(e, from);
    if (i == MAX_SUFFIX_EDITS && from == to) {
        return;
    }
    if (i == MAX_SUFFIX_EDITS) {
        i = e->next++ % MAX_SUFFIX_EDITS;
        e->items[i].n_seen = 0;
    }
    e->items[i].n_seen = from == to ? 0 : e->items[i].to == to ? e->items[i].n_seen + 1 : 1;
    e->items[i].from = from;
    e->items[i].to = to;
}

ledger_entry suffix_edits_apply(const suffix_edits *e, ledger_entry from) {
    const size_t i = find(e, from);
    return i < MAX_SUFFIX_EDITS && e->items[i].n_seen >= MIN_SEEN ? e->items[i].to : from;
}
