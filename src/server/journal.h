/* journal.h: the requests that have ended: their sums, and the latest ones. It holds no text of
 * any prompt or reply. Any thread. */
#pragma once
#include "base/common.h"
#include "lockstep.h"

typedef struct journal journal;

enum {
    JOURNAL_RECENT = 50,
    JOURNAL_STATUSES = 600,
    JOURNAL_TIERS = LS_TIER_DISK + 1,
    JOURNAL_MISSES = LS_MISS_REUSE_OFF + 1,
};

typedef struct {
    const char *route; /* static; NULL for a request that was not meant to generate */
    int status;        /* of a stream that broke off: the one that its fault has */
    uint64_t end_ns, duration_ns;
    ls_usage usage; /* zero if the engine never got it */
} journal_entry;

typedef struct {
    uint64_t n_by_status[JOURNAL_STATUSES];
    /* The rest concerns requests that were meant to generate. */
    uint64_t n_by_miss[JOURNAL_MISSES];
    uint64_t n_reused_by_tier[JOURNAL_TIERS];
    uint64_t n_computed, prompt_ns;
    uint64_t n_generated, generate_ns;
    uint64_t n_first_tokens; /* of the generated; their time is the prompt's */
    uint64_t n_drafted, n_accepted;
    uint64_t n_entries;
    journal_entry recent[JOURNAL_RECENT]; /* a ring, by their number */
} journal_record;

journal *journal_create(void) MUST_USE; /* NULL on failure */
void journal_destroy(journal *j);
void journal_add(journal *j, const journal_entry *entry);
void journal_read(journal *j, journal_record *out);
