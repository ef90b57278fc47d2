/* memory.c: the card's memory and the host's pinned memory. Both are mappings whose pages are
 * touched only where something other than zeros is kept. */
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include "card.h"

enum {
    PAGE_BYTES = 4096,
    GRANULE_BYTES = 2 * CARD_MIB, /* CUDA hands out large blocks in these */
    MAX_KEPT_BYTES = 128 * CARD_KIB,
    MAX_RANGES = 1024,
};

typedef struct {
    uint8_t *begin;
    size_t n_bytes;
    const uint8_t *source; /* of an upload that was only noted */
} range;

typedef struct {
    range ranges[MAX_RANGES];
    size_t count;
} range_list;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static range_list blocks, pinned, uploads;
static size_t used_bytes;

static bool overlaps(range r, const void *address, size_t n_bytes) {
    return r.begin < (const uint8_t *)address + n_bytes &&
           (const uint8_t *)address < r.begin + r.n_bytes;
}

static void add_range(range_list *list, range r) {
    pthread_mutex_lock(&lock);
    if (list->count == MAX_RANGES && list != &uploads) {
        abort();
    }
    if (list->count == MAX_RANGES) {
        memmove(list->ranges, list->ranges + 1, --list->count * sizeof r);
    }
    list->ranges[list->count++] = r;
    pthread_mutex_unlock(&lock);
}

/* Returns the size of the last range that it removes. */
static size_t remove_ranges(range_list *list, const void *address, size_t n_bytes) {
    size_t n_kept = 0;
    size_t removed_bytes = 0;
    pthread_mutex_lock(&lock);
    for (size_t i = 0; i < list->count; i++) {
        if (overlaps(list->ranges[i], address, n_bytes)) {
            removed_bytes = list->ranges[i].n_bytes;
        } else {
            list->ranges[n_kept++] = list->ranges[i];
        }
    }
    list->count = n_kept;
    pthread_mutex_unlock(&lock);
    return removed_bytes;
}

size_t card_capability(void) {
    return card_setting("CARD_CAPABILITY", 89);
}

size_t card_total_bytes(void) {
    return card_setting("CARD_MIB", 23000) * CARD_MIB;
}

size_t card_free_bytes(void) {
    pthread_mutex_lock(&lock);
    const size_t n_bytes = card_total_bytes() - used_bytes;
    pthread_mutex_unlock(&lock);
    return n_bytes;
}

bool card_take(size_t n_bytes) {
    pthread_mutex_lock(&lock);
    const bool fits = n_bytes <= card_total_bytes() - used_bytes;
    used_bytes += fits ? n_bytes : 0;
    card_trace("%s %zu", fits ? "memory" : "refused", fits ? used_bytes : n_bytes);
    pthread_mutex_unlock(&lock);
    return fits;
}

void card_give_back(size_t n_bytes) {
    pthread_mutex_lock(&lock);
    used_bytes -= n_bytes;
    card_trace("memory %zu", used_bytes);
    pthread_mutex_unlock(&lock);
}

static void *map_zeros(size_t n_bytes) {
    void *pages = mmap(NULL, n_bytes, PROT_READ | PROT_WRITE,
                       MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (pages == MAP_FAILED) {
        abort();
    }
    return pages;
}

void *card_allocate(size_t n_bytes) {
    const size_t unit = n_bytes > CARD_MIB ? GRANULE_BYTES : PAGE_BYTES;
    n_bytes = n_bytes > 0 ? (n_bytes + unit - 1) / unit * unit : unit;
    if (!card_take(n_bytes)) {
        return NULL;
    }
    void *pages = map_zeros(n_bytes);
    add_range(&blocks, (range){pages, n_bytes, NULL});
    return pages;
}

void card_release(void *address) {
    const size_t n_bytes = remove_ranges(&blocks, address, 1);
    if (n_bytes > 0) {
        card_will_write(address, n_bytes);
        munmap(address, n_bytes);
        card_give_back(n_bytes);
    }
}

void *card_allocate_pinned(size_t n_bytes) {
    void *pages = map_zeros(n_bytes + 1);
    card_pin(pages, n_bytes + 1);
    return pages;
}

static size_t unpin(void *address) {
    card_wait_for_all();
    const size_t n_bytes = remove_ranges(&pinned, address, 1);
    pthread_mutex_lock(&lock);
    for (range *r = uploads.ranges; r < uploads.ranges + uploads.count; r++) {
        r->n_bytes = overlaps((range){address, n_bytes, NULL}, r->source, 1) ? 0 : r->n_bytes;
    }
    pthread_mutex_unlock(&lock);
    return n_bytes;
}

void card_release_pinned(void *address) {
    munmap(address, unpin(address));
}

void card_pin(void *address, size_t n_bytes) {
    card_trace("pinned %zu", n_bytes);
    add_range(&pinned, (range){address, n_bytes, NULL});
}

void card_unpin(void *address) {
    unpin(address);
}

bool card_is_pinned(const void *address) {
    bool is_pinned = false;
    pthread_mutex_lock(&lock);
    for (size_t i = 0; i < pinned.count; i++) {
        is_pinned |= overlaps(pinned.ranges[i], address, 1);
    }
    pthread_mutex_unlock(&lock);
    return is_pinned;
}

static void copy_changes(void *to, const void *from, size_t n_bytes) {
    if (memcmp(to, from, n_bytes) != 0) {
        memmove(to, from, n_bytes);
    }
}

bool card_computes(void) {
    return card_setting("CARD_COMPUTES", 0) != 0;
}

bool card_has_values(const void *address, size_t n_bytes) {
    unsigned char is_touched = 1;
    if (n_bytes > PAGE_BYTES && !card_computes()) {
        const uint8_t *last = (const uint8_t *)address + n_bytes - 1;
        mincore((void *)(last - (uintptr_t)last % PAGE_BYTES), 1, &is_touched);
    }
    return is_touched & 1;
}

void card_store(void *to, const void *from, size_t n_bytes) {
    card_will_write(to, n_bytes);
    if (n_bytes <= MAX_KEPT_BYTES || card_computes()) {
        copy_changes(to, from, n_bytes);
    } else if (card_is_pinned(from)) {
        add_range(&uploads, (range){to, n_bytes, from});
    }
}

void card_store_bytes(void *to, int value, size_t n_bytes) {
    card_will_write(to, n_bytes);
    const size_t lead_bytes = -(uintptr_t)to % PAGE_BYTES;
    if (value != 0 || n_bytes <= MAX_KEPT_BYTES) {
        memset(to, value, n_bytes);
        return;
    }
    const size_t whole_bytes = (n_bytes - lead_bytes) / PAGE_BYTES * PAGE_BYTES;
    memset(to, 0, lead_bytes);
    madvise((uint8_t *)to + lead_bytes, whole_bytes, MADV_DONTNEED);
    memset((uint8_t *)to + lead_bytes + whole_bytes, 0, n_bytes - lead_bytes - whole_bytes);
}

void card_will_read(void *address, size_t n_bytes) {
    pthread_mutex_lock(&lock);
    for (const range *r = uploads.ranges; r < uploads.ranges + uploads.count; r++) {
        if (overlaps(*r, address, n_bytes)) {
            uint8_t *begin = r->begin > (uint8_t *)address ? r->begin : address;
            uint8_t *end = (uint8_t *)address + n_bytes;
            end = end < r->begin + r->n_bytes ? end : r->begin + r->n_bytes;
            copy_changes(begin, r->source + (begin - r->begin), (size_t)(end - begin));
        }
    }
    pthread_mutex_unlock(&lock);
}

void card_will_write(void *address, size_t n_bytes) {
    remove_ranges(&uploads, address, n_bytes);
}
