/* request_stats.h: the requests that have ended: their sums, and the latest ones. It holds no text
 * of a reply, and of a request only what names the cause of a failure. Any thread. */
#pragma once
#include "base/common.h"
#include "lockstep.h"

typedef struct request_stats request_stats;

enum {
    REQUEST_STATS_RECENT = 50,
    REQUEST_STATS_STATUSES = 600,
    REQUEST_STATS_TIERS = LS_TIER_DISK + 1,
    REQUEST_STATS_MISSES = LS_MISS_REUSE_OFF + 1,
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
} request_stats_entry;

typedef struct {
    uint64_t n_by_status[REQUEST_STATS_STATUSES];
    /* These concern requests that were meant to generate. */
    uint64_t n_requests;
    uint64_t n_by_miss[REQUEST_STATS_MISSES];
    uint64_t n_reused_by_tier[REQUEST_STATS_TIERS];
    uint64_t n_computed, prompt_ns;
    uint64_t n_generated, generate_ns;
    uint64_t n_first_tokens; /* of the generated; their time is the prompt's */
    uint64_t n_images_encoded, n_images_reused;
    uint64_t n_drafted, n_accepted;

    uint64_t n_entries;
    request_stats_entry recent[REQUEST_STATS_RECENT]; /* a ring, by their number */
} request_stats_record;

/* There is a record for each owner in [0, n_owners), and one of all entries. */
#define REQUEST_STATS_ALL SIZE_MAX

request_stats *request_stats_create(size_t n_owners) MUST_USE; /* NULL on failure */
void request_stats_destroy(request_stats *stats);
void request_stats_add(request_stats *stats, size_t owner, const request_stats_entry *entry);
void request_stats_read(request_stats *stats, size_t owner, request_stats_record *out);
