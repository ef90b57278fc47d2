/* store.h: where each record's bytes are: in RAM, waiting for the disk, or on it.
 *
 * The engine thread and the disk's thread share all of it under `monitor`, which each function here
 * expects to be held, but for the first two. An item is freed as soon as it is nowhere. */
#pragma once
#include "cache/tiers/index.h"

struct tiers {
    executor *ex;
    tier_origin origin;
    tier_folder folder; /* its path is NULL without a disk tier */
    size_t ram_cap_bytes, buffer_cap_bytes;
    os_thread *thread;      /* or NULL */
    size_t n_foreign_files; /* found at the start */

    os_monitor *monitor;
    tier_index index; /* the RAM list has the least recently used first */
    tiers_usage usage;
    uint64_t now_ns; /* the stamp of the latest use; no two uses share one */
    tier_item *busy; /* what the disk's thread works on, without the lock */
    /* What the disk has, or is to get, of the latest use; and the last position of that. */
    uint64_t used_disk_bytes;
    size_t used_position;
    /* An item whose write failed stays unwritten, without a job, until it is tried again. */
    uint64_t retry_at_ns; /* or 0 */
    uint64_t retry_pause_ns;
    bool must_empty_buffer; /* so a write that fails is given up */
    bool lacks_model, has_failed, is_closing;
};

MUST_USE error_code tier_store_open(tiers *t, const tiers_options *options, error_info *err);
void tier_store_close(tiers *t); /* also after a failure to open */

/* Starts a use. Items then used are worth more than all others, and less than `previous`. */
void tier_store_tick(tiers *t);
/* Returns the `previous` for the next item; the first item has NULL. */
tier_item *tier_store_use(tiers *t, tier_item *item, tier_item *previous);

typedef enum { TIER_TO_RAM = 1, TIER_TO_DISK = 2 } tier_places;

unsigned tier_store_places(const tier_item *item); /* that have it, or are about to */

/* Adds an item to those of `places` that take it, and returns it for its payload to be filled, or
 * NULL. It displaces only what was not part of this use. Sets `is_deferred` if the buffer is full.
 */
tier_item *tier_store_add(tiers *t, const tier_header *header, const ledger_entry *tokens,
                          unsigned places, bool *is_deferred);
/* Lets the disk's thread, or without one this thread, do the jobs that wait. */
void tier_store_dispatch(tiers *t);
bool tier_store_is_busy(const tiers *t);
void tier_store_flush(tiers *t); /* waits for them */
/* As that, and tries failed writes again. Afterwards the buffer is empty, whatever became of them.
 */
void tier_store_drain(tiers *t);

/* Points `bytes` at the payload. `scratch` is set if that was read from disk: free it. Errors are
 * as for tiers_load_span, and after ERROR_NOT_FOUND the item may be gone. */
MUST_USE error_code tier_store_read(tiers *t, tier_item *item, const uint8_t **bytes,
                                    void **scratch, error_info *err);
/* Removes it from both tiers. Flush first. */
void tier_store_drop(tiers *t, tier_item *item);
