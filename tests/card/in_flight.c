/* in_flight.c: a list of copies, each with the bytes that the card saw. */
#include "in_flight.h"

#include <pthread.h>
#include <stdlib.h>
#include <string.h>

#include "card.h"

enum { CHECKED_BYTES = 32 * CARD_KIB /* at either end of an upload */ };

typedef struct copy {
    struct copy *next;
    uint64_t done_ns;
    void *to;         /* or NULL for an upload */
    const void *from; /* of an upload */
    size_t n_bytes;
    uint8_t bytes[];
} copy;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static copy *first, **end = &first;

static void add(void *to, const void *from, size_t n_bytes, uint64_t done_ns) {
    copy *c = malloc(sizeof *c + n_bytes);
    if (c == NULL) {
        abort();
    }
    *c = (copy){NULL, done_ns, to, from, n_bytes};
    memcpy(c->bytes, from, n_bytes);
    pthread_mutex_lock(&lock);
    *end = c;
    end = &c->next;
    pthread_mutex_unlock(&lock);
}

void in_flight_upload(const void *from, size_t n_bytes, uint64_t done_ns) {
    if (n_bytes <= 2 * (size_t)CHECKED_BYTES) {
        add(NULL, from, n_bytes, done_ns);
    } else {
        add(NULL, from, CHECKED_BYTES, done_ns);
        add(NULL, (const uint8_t *)from + n_bytes - CHECKED_BYTES, CHECKED_BYTES, done_ns);
    }
}

void in_flight_download(void *to, const void *from, size_t n_bytes, uint64_t done_ns) {
    add(to, from, n_bytes, done_ns);
}

void in_flight_finish(uint64_t now_ns) {
    pthread_mutex_lock(&lock);
    for (end = &first; *end != NULL;) {
        copy *c = *end;
        if (c->done_ns > now_ns) {
            end = &c->next;
            continue;
        }
        if (c->to != NULL) {
            memcpy(c->to, c->bytes, c->n_bytes);
        } else if (memcmp(c->from, c->bytes, c->n_bytes) != 0) {
            card_trace("hazard the source of an upload changed before a wait");
        }
        *end = c->next;
        free(c);
    }
    pthread_mutex_unlock(&lock);
}
