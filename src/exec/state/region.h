/* region.h: one reservation of address space, carved into aligned parts.
 *
 * The code that carves runs twice: first on an empty region, to measure, and again after
 * region_reserve. So a memory plan cannot disagree with what is then taken. */
#pragma once
#include "base/os.h"
#include "base/topology.h"

typedef struct {
    uint8_t *base; /* NULL while measuring */
    size_t n_bytes;
    size_t reserved_bytes;
} region;

/* The offset of a new part. A size that overflows cannot be reserved. */
static inline size_t region_skip(region *r, size_t n_items, size_t item_bytes) {
    const size_t limit_bytes = SIZE_MAX / 4;
    const size_t offset_bytes = size_round_up(r->n_bytes, 64);
    size_t n_bytes = 0;
    if (__builtin_mul_overflow(n_items, item_bytes, &n_bytes) || n_bytes > limit_bytes) {
        n_bytes = limit_bytes;
    }
    r->n_bytes = size_min(offset_bytes + n_bytes, limit_bytes);
    return offset_bytes;
}

/* Zeroed memory, or NULL while measuring. */
static inline void *region_take(region *r, size_t n_items, size_t item_bytes) {
    const size_t offset_bytes = region_skip(r, n_items, item_bytes);
    return r->base != NULL ? r->base + offset_bytes : NULL;
}

/* Reserves what has been measured, and starts over. `purpose` is for the error. Threads on every
 * NUMA node will read it, so its pages are spread over them all. */
static inline MUST_USE error_code region_reserve(region *r, const char *purpose, error_info *err) {
    uint8_t *base = os_pages_reserve(r->n_bytes, true);
    if (base == NULL) {
        return error_set(err, ERROR_MEMORY, "cannot reserve %zu MiB for %s", r->n_bytes >> 20,
                         purpose);
    }
    topology machine;
    os_topology_read(&machine);
    if (machine.n_nodes > 1) {
        os_pages_interleave(base, r->n_bytes, &machine.nodes);
    }
    *r = (region){.base = base, .reserved_bytes = r->n_bytes};
    return ERROR_NONE;
}

static inline void region_release(region *r) {
    os_pages_release(r->base, r->reserved_bytes);
    *r = (region){0};
}
