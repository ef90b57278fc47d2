/* store.c: the two budgets, and the thread that writes to the disk. */
#include "cache/tiers/store.h"

#include "base/log.h"
#include "base/mem.h"

enum { DEFAULT_BUFFER_BYTES = 256 << 20 };

static const uint64_t MIN_RETRY_PAUSE_NS = 500000000;
static const uint64_t MAX_RETRY_PAUSE_NS = 16000000000;

/* Frees what no place needs any longer. */
static void settle(tiers *t, tier_item *item) {
    if (item->is_in_ram || item->is_unwritten) {
        return;
    }
    mem_free(item->payload);
    item->payload = NULL;
    if (!item->is_on_disk && item != t->busy) {
        if (item->has_job) {
            tier_list_remove(&t->index, TIER_LIST_JOBS, item);
        }
        tier_index_remove(&t->index, item);
    }
}

/* A payload counts once: against RAM if it is there, and otherwise against the buffer. */
static void place(tiers *t, tier_item *item, bool is_in_ram, bool is_unwritten) {
    const size_t n_bytes = tier_item_bytes(&item->header);
    if (item->is_in_ram) {
        t->usage.ram_bytes -= n_bytes;
    } else if (item->is_unwritten) {
        t->usage.buffered_bytes -= n_bytes;
    }
    if (is_in_ram) {
        t->usage.ram_bytes += n_bytes;
    } else if (is_unwritten) {
        t->usage.buffered_bytes += n_bytes;
    }
    if (is_in_ram && !item->is_in_ram) {
        tier_list_insert(&t->index, TIER_LIST_RAM, item, NULL);
    } else if (!is_in_ram && item->is_in_ram) {
        tier_list_remove(&t->index, TIER_LIST_RAM, item);
    }
    item->is_in_ram = is_in_ram;
    item->is_unwritten = is_unwritten;
}

static void set_on_disk(tiers *t, tier_item *item, bool is_on_disk) {
    const uint64_t n_bytes = tier_record_bytes(&item->header);
    t->usage.disk_bytes -= item->is_on_disk ? n_bytes : 0;
    t->usage.disk_bytes += is_on_disk ? n_bytes : 0;
    item->is_on_disk = is_on_disk;
}

/* A write goes last and a touch first, so that a prefix is marked as used before its tail looks
 * for room. */
static void add_job(tiers *t, tier_item *item) {
    if (item->has_job) {
        tier_list_remove(&t->index, TIER_LIST_JOBS, item);
    }
    item->has_job = true;
    tier_list_insert(&t->index, TIER_LIST_JOBS, item,
                     item->is_unwritten ? NULL : t->index.lists[TIER_LIST_JOBS].first);
}

void tier_store_tick(tiers *t) {
    const uint64_t clock_ns = os_unix_ns();
    t->now_ns = clock_ns > t->now_ns ? clock_ns : t->now_ns + 1;
    t->used_disk_bytes = 0;
    t->used_position = 0;
}

static void use_on_disk(tiers *t, tier_item *item) {
    t->used_disk_bytes += tier_record_bytes(&item->header);
    t->used_position = size_max(t->used_position, item->name.position);
    add_job(t, item);
}

tier_item *tier_store_use(tiers *t, tier_item *item, tier_item *previous) {
    if (item->used_ns != t->now_ns && (item->is_on_disk || item->is_unwritten)) {
        use_on_disk(t, item);
    }
    item->used_ns = t->now_ns;
    if (!item->is_in_ram) {
        return previous;
    }
    tier_list_remove(&t->index, TIER_LIST_RAM, item);
    tier_list_insert(&t->index, TIER_LIST_RAM, item, previous);
    return item;
}

/* A record larger than the whole buffer may have it to itself. */
static bool buffer_takes(const tiers *t, size_t n_bytes) {
    return t->usage.buffered_bytes == 0 || t->usage.buffered_bytes + n_bytes <= t->buffer_cap_bytes;
}

static bool make_room_in_ram(tiers *t, size_t n_bytes) {
    if (n_bytes > t->ram_cap_bytes) {
        return false;
    }
    while (t->usage.ram_bytes > t->ram_cap_bytes - n_bytes) {
        tier_item *oldest = t->index.lists[TIER_LIST_RAM].first;
        const bool stays_unwritten =
            oldest->is_unwritten && buffer_takes(t, tier_item_bytes(&oldest->header));
        const bool is_being_written = oldest->is_unwritten && oldest == t->busy;
        if (oldest->used_ns == t->now_ns || (is_being_written && !stays_unwritten)) {
            return false;
        }
        place(t, oldest, false, stays_unwritten);
        settle(t, oldest);
    }
    return true;
}

unsigned tier_store_places(const tier_item *item) {
    return (item->is_in_ram ? TIER_TO_RAM : 0) |
           (item->is_unwritten || item->is_on_disk ? TIER_TO_DISK : 0);
}

/* A tail cannot displace its own prefix, so there is no point in copying one that would have to. */
static bool disk_takes(const tiers *t, const tier_header *header) {
    const uint64_t prefix_bytes = header->range.begin >= t->used_position ? t->used_disk_bytes : 0;
    return t->folder.path != NULL && !t->lacks_model &&
           prefix_bytes + tier_record_bytes(header) <= t->folder.cap_bytes;
}

tier_item *tier_store_add(tiers *t, const tier_header *header, const ledger_entry *tokens,
                          unsigned places, bool *is_deferred) {
    const size_t n_bytes = tier_item_bytes(header);
    const bool to_ram = (places & TIER_TO_RAM) != 0 && make_room_in_ram(t, n_bytes);
    bool to_disk = (places & TIER_TO_DISK) != 0 && disk_takes(t, header);
    if (to_disk && !to_ram && !buffer_takes(t, n_bytes)) {
        *is_deferred = true;
        to_disk = false;
    }
    uint8_t *payload = to_ram || to_disk ? mem_resize(NULL, header->payload_bytes, 1) : NULL;
    tier_item *item = payload != NULL ? tier_index_add(&t->index, header, tokens) : NULL;
    if (item == NULL) {
        mem_free(payload);
        return NULL;
    }
    item->payload = payload;
    item->used_ns = t->now_ns;
    place(t, item, to_ram, to_disk);
    if (to_disk) {
        use_on_disk(t, item);
    }
    return item;
}

static void forget_missing(tiers *t, const tier_census *census) {
    for (tier_item *item = t->index.lists[TIER_LIST_ALL].first, *next; item != NULL; item = next) {
        next = item->links[TIER_LIST_ALL].after;
        if (item->is_on_disk && !tier_census_has(census, item->name.id)) {
            set_on_disk(t, item, false);
            settle(t, item);
        }
    }
}

static void write_item(tiers *t, tier_item *item) {
    const uint64_t used_ns = item->used_ns;
    tier_census census;
    error_info err;
    os_monitor_unlock(t->monitor);
    const error_code code = tier_folder_write(&t->folder, &item->header, item->tokens,
                                              item->payload, used_ns, &census, &err);
    os_monitor_lock(t->monitor);
    if (census.ids != NULL) {
        forget_missing(t, &census);
        mem_free(census.ids);
    }
    const bool has_failed = code != ERROR_NONE && code != ERROR_LIMIT;
    const bool is_kept =
        has_failed && t->thread != NULL && (item->is_in_ram || !t->must_empty_buffer);
    place(t, item, item->is_in_ram, is_kept);
    set_on_disk(t, item, code == ERROR_NONE);
    if (is_kept && t->retry_at_ns == 0) {
        t->retry_pause_ns =
            size_min(size_max(2 * t->retry_pause_ns, MIN_RETRY_PAUSE_NS), MAX_RETRY_PAUSE_NS);
        t->retry_at_ns = os_now_ns() + t->retry_pause_ns;
    }
    if (has_failed && !t->has_failed) {
        log_write(LOG_WARNING, "the disk cache keeps less until writes succeed again: %s",
                  err.message);
        t->has_failed = true;
    }
}

static void touch_item(tiers *t, tier_item *item) {
    const uint64_t used_ns = item->used_ns;
    os_monitor_unlock(t->monitor);
    const bool is_there = tier_folder_touch(&t->folder, item->name, used_ns);
    os_monitor_lock(t->monitor);
    set_on_disk(t, item, item->is_on_disk && is_there);
}

static bool has_jobs(const tiers *t) {
    return t->index.lists[TIER_LIST_JOBS].first != NULL;
}

static void do_jobs(tiers *t) {
    while (has_jobs(t)) {
        tier_item *item = t->index.lists[TIER_LIST_JOBS].first;
        tier_list_remove(&t->index, TIER_LIST_JOBS, item);
        item->has_job = false;
        t->busy = item;
        if (item->is_unwritten) {
            write_item(t, item);
        } else {
            touch_item(t, item);
        }
        t->busy = NULL;
        settle(t, item);
    }
}

static void retry_writes(tiers *t) {
    if (t->retry_at_ns == 0) {
        return;
    }
    t->retry_at_ns = 0;
    for (tier_item *item = t->index.lists[TIER_LIST_ALL].first; item != NULL;
         item = item->links[TIER_LIST_ALL].after) {
        if (item->is_unwritten && !item->has_job && item != t->busy) {
            add_job(t, item);
        }
    }
}

static void serve_disk(void *context) {
    tiers *t = context;
    os_monitor_lock(t->monitor);
    for (;;) {
        const bool is_last = t->is_closing;
        if (is_last || os_now_ns() >= t->retry_at_ns) {
            retry_writes(t);
        }
        do_jobs(t);
        os_monitor_wake_all(t->monitor);
        if (is_last) {
            break;
        }
        if (t->is_closing) {
            continue;
        }
        if (t->retry_at_ns > 0) {
            os_monitor_wait_until(t->monitor, t->retry_at_ns);
        } else {
            t->retry_pause_ns = 0;
            os_monitor_wait(t->monitor);
        }
    }
    os_monitor_unlock(t->monitor);
}

void tier_store_dispatch(tiers *t) {
    if (t->thread == NULL) {
        do_jobs(t);
    } else if (has_jobs(t)) {
        os_monitor_wake_all(t->monitor);
    }
}

bool tier_store_is_busy(const tiers *t) {
    return has_jobs(t) || t->busy != NULL;
}

void tier_store_flush(tiers *t) {
    tier_store_dispatch(t);
    while (tier_store_is_busy(t)) {
        os_monitor_wait(t->monitor);
    }
}

void tier_store_drain(tiers *t) {
    t->must_empty_buffer = true;
    retry_writes(t);
    tier_store_flush(t);
    t->must_empty_buffer = false;
}

error_code tier_store_read(tiers *t, tier_item *item, const uint8_t **bytes, void **scratch,
                           error_info *err) {
    *scratch = NULL;
    if (item->payload != NULL) {
        *bytes = item->payload;
        t->usage.n_disk_reads += !item->is_in_ram; /* the buffer is part of the disk tier */
        return ERROR_NONE;
    }
    void *payload = mem_resize(NULL, item->header.payload_bytes, 1);
    const error_code code =
        payload != NULL ? tier_folder_read(&t->folder, &item->header, item->tokens, payload, err)
                        : error_memory(err);
    if (code == ERROR_NONE) {
        *bytes = *scratch = payload;
        t->usage.n_disk_reads++;
        return ERROR_NONE;
    }
    mem_free(payload);
    if (code == ERROR_MEMORY) {
        return code;
    }
    set_on_disk(t, item, false);
    settle(t, item);
    return ERROR_NOT_FOUND;
}

void tier_store_drop(tiers *t, tier_item *item) {
    ASSERT(item != t->busy);
    if (item->is_on_disk) {
        tier_folder_remove(&t->folder, item->name);
    }
    set_on_disk(t, item, false);
    place(t, item, false, false);
    settle(t, item);
}

static void adopt(void *context, const tier_header *header, const ledger_entry *tokens) {
    tiers *t = context;
    if (tier_origin_equal(&header->origin, &t->origin) && tier_header_fits(header, t->ex)) {
        tier_item *item = tier_index_add(&t->index, header, tokens);
        if (item != NULL) {
            set_on_disk(t, item, true);
        }
    } else {
        t->n_foreign_files++;
    }
}

error_code tier_store_open(tiers *t, const tiers_options *options, error_info *err) {
    t->origin = tier_origin_of(t->ex, options->model);
    t->lacks_model = options->lacks_model;
    t->ram_cap_bytes = options->ram_bytes;
    t->buffer_cap_bytes = options->buffer_bytes > 0 ? options->buffer_bytes : DEFAULT_BUFFER_BYTES;
    t->monitor = os_monitor_create();
    if (t->monitor == NULL) {
        return error_memory(err);
    }
    if (options->folder == NULL) {
        return ERROR_NONE;
    }
    t->folder = (tier_folder){mem_strdup(options->folder), options->disk_bytes};
    if (t->folder.path == NULL) {
        return error_memory(err);
    }
    TRY(tier_folder_open(&t->folder, adopt, t, err));
    if (t->n_foreign_files > 0) {
        log_write(LOG_INFO, "%zu files in %s are of another model, cache type or numerics: unused",
                  t->n_foreign_files, t->folder.path);
    }
    if (options->synchronous) {
        return ERROR_NONE;
    }
    return os_thread_start(serve_disk, t, &t->thread, err);
}

void tier_store_close(tiers *t) {
    if (t->thread != NULL) {
        os_monitor_lock(t->monitor);
        t->is_closing = true;
        os_monitor_wake_all(t->monitor);
        os_monitor_unlock(t->monitor);
        os_thread_join(t->thread);
    }
    tier_index_free(&t->index);
    os_monitor_destroy(t->monitor);
    mem_free((void *)t->folder.path);
}
