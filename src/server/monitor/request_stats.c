/* request_stats.c: the records, under one lock. */
#include "server/monitor/request_stats.h"

#include "base/mem.h"
#include "base/os.h"

struct journal {
    os_monitor *monitor;
    journal_record all;
    size_t n_owners;
    journal_record *owned[]; /* NULL until its first entry */
};

journal *journal_create(size_t n_owners) {
    journal *j = mem_alloc(1, sizeof *j + n_owners * sizeof(journal_record *));
    os_monitor *monitor = j != NULL ? os_monitor_create() : NULL;
    if (monitor == NULL) {
        mem_free(j);
        return NULL;
    }
    j->monitor = monitor;
    j->n_owners = n_owners;
    return j;
}

void journal_destroy(journal *j) {
    if (j != NULL) {
        for (size_t i = 0; i < j->n_owners; i++) {
            mem_free(j->owned[i]);
        }
        os_monitor_destroy(j->monitor);
        mem_free(j);
    }
}

static void add_usage(journal_record *record, const ls_usage *usage) {
    ASSERT((int)usage->miss < JOURNAL_MISSES && (int)usage->tier < JOURNAL_TIERS);
    record->n_requests++;
    record->n_by_miss[usage->miss] += usage->n_reused + usage->n_computed > 0;
    record->n_reused_by_tier[usage->tier] += usage->n_reused;
    record->n_computed += usage->n_computed;
    record->prompt_ns += usage->prompt_ns;
    record->n_generated += usage->n_generated;
    record->generate_ns += usage->generate_ns;
    record->n_first_tokens += usage->n_generated > 0;
    record->n_drafted += usage->n_drafted;
    record->n_accepted += usage->n_accepted;
}

static void add_entry(journal_record *record, const journal_entry *entry) {
    record->n_by_status[entry->status]++;
    if (entry->generates) {
        add_usage(record, &entry->usage);
    }
    if (entry->is_listed) {
        record->recent[record->n_entries++ % JOURNAL_RECENT] = *entry;
    }
}

void journal_add(journal *j, size_t owner, const journal_entry *entry) {
    ASSERT(entry->status >= 0 && entry->status < JOURNAL_STATUSES);
    ASSERT(owner == JOURNAL_ALL || owner < j->n_owners);
    os_monitor_lock(j->monitor);
    add_entry(&j->all, entry);
    if (owner != JOURNAL_ALL && j->owned[owner] == NULL) {
        j->owned[owner] = mem_alloc(1, sizeof(journal_record));
    }
    if (owner != JOURNAL_ALL && j->owned[owner] != NULL) {
        add_entry(j->owned[owner], entry);
    }
    os_monitor_unlock(j->monitor);
}

void journal_read(journal *j, size_t owner, journal_record *out) {
    ASSERT(owner == JOURNAL_ALL || owner < j->n_owners);
    os_monitor_lock(j->monitor);
    const journal_record *record = owner == JOURNAL_ALL ? &j->all : j->owned[owner];
    *out = record != NULL ? *record : (journal_record){0};
    os_monitor_unlock(j->monitor);
}
