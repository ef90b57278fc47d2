/* ledger.h: a sequence's tokens, and the only source of positions.
 *
 *   [0, n_computed)           absorbed by the target's state
 *   [n_computed, n_entries)   pending: the rest of a prompt, or the last sample
 *
 * Entries are only ever appended, and drafts enter only once they are accepted. Everything else
 * that depends on the tokens is a follower. One thread at a time. */
#pragma once
#include "base/error.h"
#include "ledger/runs.h"

typedef struct ledger ledger;

/* Starts with a copy of `entries`, all pending. Spare capacity takes no memory until it is used. */
MUST_USE error_code ledger_create(const ledger_entry *entries, size_t n_entries, size_t capacity,
                                  ledger **out, error_info *err);
void ledger_destroy(ledger *l);
void ledger_set_scope(ledger *l, ledger_scope scope); /* 0 at first; set it before any use */
void ledger_set_stand_in(ledger *l, uint32_t token);  /* likewise */

const ledger_entry *ledger_entries(const ledger *l); /* they never move */
ledger_key ledger_key_of(const ledger *l);
ledger_map ledger_map_of(const ledger *l); /* it holds for later entries too, drafts included */
size_t ledger_count(const ledger *l);
size_t ledger_room(const ledger *l);
void ledger_append(ledger *l, ledger_entry entry); /* a token; needs room; never allocates */

ledger_range ledger_pending(const ledger *l);
/* The target has absorbed the first `n_entries` pending entries. */
void ledger_commit(ledger *l, size_t n_entries);
/* The target's state is gone, so every entry is pending again. */
void ledger_uncommit_all(ledger *l);

/* The length of the common prefix of two runs of at least `n_entries`. */
size_t ledger_common_count(const ledger_entry *a, const ledger_entry *b, size_t n_entries);

/* State that is a function of a range of one ledger. It is the first member of its owner. */
typedef struct follower follower;

/* `entries` is the whole ledger, and `held` is still the old range during a call. */
typedef struct {
    /* Takes in entries from the start of `range`, which begins where `held` ends, and returns how
     * many. A follower that is slow or unwell may take fewer than all. */
    size_t (*absorb)(follower *f, const ledger_entry *entries, ledger_range range);
    /* Lets go of the head, the tail or all of what it holds. May be NULL for a follower that has no
     * window and is never taken back. */
    void (*forget)(follower *f, const ledger_entry *entries, ledger_range range);
} follower_verbs;

struct follower {
    const follower_verbs *verbs;
    size_t window;     /* the most entries that it holds; SIZE_MAX for all */
    ledger_range held; /* starts empty; only ledger_follow writes it */
};

/* Brings a follower to the window that ends after `n_entries`: it truncates, slides and catches
 * up. False if the follower is still behind, and must sit this step out. */
bool ledger_follow(const ledger *l, size_t n_entries, follower *f);
