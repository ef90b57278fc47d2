/* edits.h: the tokens that a reply keeps putting in place of others as it copies, which is
 * what a renaming looks like. A plain value, which starts as {0}. */
#pragma once
#include "ledger/range.h"

enum { MAX_SUFFIX_EDITS = 8 };

typedef struct {
    struct {
        ledger_entry from, to;
        unsigned n_seen;
    } items[MAX_SUFFIX_EDITS];
    size_t next; /* to be replaced */
} suffix_edits;

/* Where the source had `from`, the reply has `to`. That may be the same token. */
void suffix_edits_note(suffix_edits *e, ledger_entry from, ledger_entry to);
/* What the reply is likely to have where the source has `from`. */
ledger_entry suffix_edits_apply(const suffix_edits *e, ledger_entry from);
