/* request_stats.h: the requests that have ended: their sums, and the latest ones. It holds no text
 * of any prompt or reply, but what names the cause of a failure. Any thread. */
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
    bool generates; /* or was meant to */
    bool is_listed; /* among the recent ones */
    char route[64];
    char ending[64]; /* empty if the engine never got it */
    char cause[256]; /* empty after a success */
    int status;      /* of a stream that broke off: the one that its fault has */
    uint64_t end_ns, duration_ns;
    ls_usage usage; /* zero if the engine never got it */
} journal_entry;

typedef struct {
    uint64_t n_by_status[JOURNAL_STATUSES];
    /* These concern requests that were meant to generate. */
    uint64_t n_requests;
    uint64_t n_by_miss[JOURNAL_MISSES];
    uint64_t n_reused_by_tier[JOURNAL_TIERS];
    uint64_t n_computed, prompt_ns;
    uint64_t n_generated, generate_ns;
    uint64_t n_first_tokens; /* of the generated; their time is the prompt's */
    uint64_t n_drafted, n_accepted;

    uint64_t n_entries;
    journal_entry recent[JOURNAL_RECENT]; /* a ring, by their number */
} journal_record;

/* There is a record for each owner in [0, n_owners), and one of all entries. */
#define JOURNAL_ALL SIZE_MAX

journal *journal_create(size_t n_owners) MUST_USE; /* NULL on failure */
void journal_destroy(journal *j);
void journal_add(journal *j, size_t owner, const journal_entry *entry);
void journal_read(journal *j, size_t owner, journal_record *out);
