/* journal.c: one record under one lock. */
#include "server/journal.h"

#include "base/mem.h"
#include "base/os.h"

struct journal {
    os_monitor *monitor;
    journal_record record;
};

journal *journal_create(void) {
    journal *j = mem_alloc(1, sizeof *j);
    os_monitor *monitor = j != NULL ? os_monitor_create() : NULL;
    if (monitor == NULL) {
        mem_free(j);
        return NULL;
    }
    j->monitor = monitor;
    return j;
}

void journal_destroy(journal *j) {
    if (j != NULL) {
        os_monitor_destroy(j->monitor);
        mem_free(j);
    }
}

static void add_usage(journal_record *record, const ls_usage *usage) {
    ASSERT((int)usage->miss < JOURNAL_MISSES && (int)usage->tier < JOURNAL_TIERS);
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

void journal_add(journal *j, const journal_entry *entry) {
    ASSERT(entry->status >= 0 && entry->status < JOURNAL_STATUSES);
    journal_record *record = &j->record;
    os_monitor_lock(j->monitor);
    record->n_by_status[entry->status]++;
    if (entry->route != NULL) {
        add_usage(record, &entry->usage);
        record->recent[record->n_entries++ % JOURNAL_RECENT] = *entry;
    }
    os_monitor_unlock(j->monitor);
}

void journal_read(journal *j, journal_record *out) {
    os_monitor_lock(j->monitor);
    *out = j->record;
    os_monitor_unlock(j->monitor);
}
