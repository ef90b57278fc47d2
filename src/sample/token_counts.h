/* token_counts.h: how often each token occurs in a window of a ledger. A follower. */
#pragma once
#include "ledger/ledger.h"

typedef struct {
    uint32_t token;
    uint32_t count;
} token_count;

typedef struct {
    follower follower;
    token_count *items; /* those that occur, in no order */
    size_t n_items;
    uint32_t *places; /* [n_vocab]: a token's index in `items`; anything at all if it is absent */
} token_counts;

MUST_USE error_code token_counts_init(token_counts *counts, size_t n_vocab, size_t window,
                                      error_info *err);
void token_counts_free(token_counts *counts); /* also after a failed init, or if it is {0} */

/* Slides the window over `drafts`, as if they followed the entries that it holds. Slide it back,
 * with the same arguments, before it follows the ledger again. */
void token_counts_slide(token_counts *counts, const ledger *l, const ledger_entry *drafts,
                        size_t n_drafts);
void token_counts_slide_back(token_counts *counts, const ledger *l, const ledger_entry *drafts,
                             size_t n_drafts);
