/* request_stats.c: the records, under one lock. */
#include "server/monitor/request_stats.h"

#include "base/mem.h"
#include "base/os.h"

struct request_stats {
    os_monitor *monitor;
    request_stats_record all;
    size_t n_owners;
    request_stats_record *owned[]; /* NULL until its first entry */
};

request_stats *request_stats_create(size_t n_owners) {
    request_stats *stats = mem_alloc(1, sizeof *stats + n_owners * sizeof(request_stats_record *));
    os_monitor *monitor = stats != NULL ? os_monitor_create() : NULL;
    if (monitor == NULL) {
        mem_free(stats);
        return NULL;
    }
    stats->monitor = monitor;
    stats->n_owners = n_owners;
    return stats;
}

void request_stats_destroy(request_stats *stats) {
    if (stats != NULL) {
        for (size_t i = 0; i < stats->n_owners; i++) {
            mem_free(stats->owned[i]);
        }
        os_monitor_destroy(stats->monitor);
        mem_free(stats);
    }
}

static void add_usage(request_stats_record *record, const ls_usage *usage) {
    ASSERT((int)usage->miss < REQUEST_STATS_MISSES && (int)usage->tier < REQUEST_STATS_TIERS);
    record->n_requests++;
    record->n_by_miss[usage->miss] += usage->n_reused + usage->n_computed > 0;
    record->n_reused_by_tier[usage->tier] += usage->n_reused;
    record->n_computed += usage->n_computed;
    record->prompt_ns += usage->prompt_ns;
    record->n_generated += usage->n_generated;
    record->generate_ns += usage->generate_ns;
    record->n_first_tokens += usage->n_generated > 0;
    record->n_images_encoded += usage->n_images_encoded;
    record->n_images_reused += usage->n_images_reused;
    record->n_drafted += usage->n_drafted;
    record->n_accepted += usage->n_accepted;
}

static void add_entry(request_stats_record *record, const request_stats_entry *entry) {
    record->n_by_status[entry->status]++;
    if (entry->generates) {
        add_usage(record, &entry->usage);
    }
    if (entry->is_listed) {
        record->recent[record->n_entries++ % REQUEST_STATS_RECENT] = *entry;
    }
}

void request_stats_add(request_stats *stats, size_t owner, const request_stats_entry *entry) {
    ASSERT(entry->status >= 0 && entry->status < REQUEST_STATS_STATUSES);
    ASSERT(owner == REQUEST_STATS_ALL || owner < stats->n_owners);
    os_monitor_lock(stats->monitor);
    add_entry(&stats->all, entry);
    if (owner != REQUEST_STATS_ALL && stats->owned[owner] == NULL) {
        stats->owned[owner] = mem_alloc(1, sizeof(request_stats_record));
    }
    if (owner != REQUEST_STATS_ALL && stats->owned[owner] != NULL) {
        add_entry(stats->owned[owner], entry);
    }
    os_monitor_unlock(stats->monitor);
}

void request_stats_read(request_stats *stats, size_t owner, request_stats_record *out) {
    ASSERT(owner == REQUEST_STATS_ALL || owner < stats->n_owners);
    os_monitor_lock(stats->monitor);
    const request_stats_record *record =
        owner == REQUEST_STATS_ALL ? &stats->all : stats->owned[owner];
    *out = record != NULL ? *record : (request_stats_record){0};
    os_monitor_unlock(stats->monitor);
}
