/* queues.c: copies, launches, captures and waits. Work takes effect at once, and only its time is
 * queued. */
#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

#include "card.h"
#include "in_flight.h"

enum {
    LAUNCH_NS = 2000,
    COPY_NS = 5000,
    BUS_BYTES_PER_NS = 20,
    MEMORY_BYTES_PER_NS = 400,
    MAX_KERNEL_KINDS = 256,
};

struct card_recording {
    size_t n_kinds;
    struct {
        const char *name;
        size_t count;
    } kinds[MAX_KERNEL_KINDS];
};

typedef struct {
    bool is_open, is_capturing, has_captured;
    size_t n_launches, n_replays;
    uint64_t duration_ns;
    card_queue *queue;
    card_recording run, captured;
} graph_work;

static _Thread_local graph_work graph;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static card_queue latest;
static atomic_bool any_runs_graphs;
static _Thread_local bool runs_graphs;

/* Such a thread's waits hold up no step. */
static bool is_background(void) {
    return any_runs_graphs && !runs_graphs;
}

static uint64_t later_of(uint64_t a, uint64_t b) {
    return a > b ? a : b;
}

static void enqueue(card_queue *queue, uint64_t duration_ns) {
    pthread_mutex_lock(&lock);
    queue->done_ns = later_of(queue->done_ns, card_now_ns()) + duration_ns;
    latest.done_ns = later_of(latest.done_ns, is_background() ? 0 : queue->done_ns);
    pthread_mutex_unlock(&lock);
}

void card_wait(const card_queue *point) {
    if (point->done_ns > card_now_ns() && !is_background()) {
        card_trace("wait");
        card_sleep_until(point->done_ns);
    }
    in_flight_finish(point->done_ns);
}

void card_wait_for_all(void) {
    card_wait(&latest);
}

void card_follow(card_queue *queue, const card_queue *point) {
    queue->done_ns = later_of(queue->done_ns, point->done_ns);
}

static void record(card_recording *r, const char *kernel, size_t count) {
    size_t i = 0;
    while (i < r->n_kinds && r->kinds[i].name != kernel) {
        i++;
    }
    if (i == MAX_KERNEL_KINDS) {
        abort();
    }
    r->n_kinds += i == r->n_kinds;
    r->kinds[i].name = kernel;
    r->kinds[i].count += count;
}

void card_launch(card_queue *queue, const char *kernel) {
    if (graph.is_open) {
        graph.n_launches++;
        graph.queue = queue;
        record(graph.is_capturing ? &graph.captured : &graph.run, kernel, 1);
    } else {
        card_trace("launch %s", kernel);
        enqueue(queue, LAUNCH_NS);
    }
}

void card_count_copy(card_queue *queue, card_direction direction, size_t n_bytes, bool is_pinned) {
    if (direction == CARD_WITHIN) {
        card_trace("move %zu", n_bytes);
        enqueue(queue, LAUNCH_NS + n_bytes / MEMORY_BYTES_PER_NS);
        return;
    }
    card_trace("%s %zu %s", direction == CARD_UP ? "up" : "down", n_bytes,
               is_background() ? "background"
               : is_pinned     ? "pinned"
                               : "pageable");
    enqueue(queue, COPY_NS + n_bytes / BUS_BYTES_PER_NS);
    if (direction == CARD_DOWN && !is_pinned) {
        card_wait(queue); /* such a call returns only with the bytes */
    }
}

static void copy_row(card_direction direction, void *to, const void *from, size_t n_bytes,
                     const card_queue *in_flight) {
    if (graph.is_open) {
        if (direction == CARD_DOWN) {
            memset(to, 0, n_bytes); /* experts' ids, which have no values yet */
        }
    } else if (direction != CARD_DOWN) {
        card_store(to, from, n_bytes);
        if (in_flight != NULL) {
            in_flight_upload(from, n_bytes, in_flight->done_ns);
        }
    } else if (card_has_values(from, n_bytes)) {
        if (in_flight != NULL) {
            in_flight_download(to, from, n_bytes, in_flight->done_ns);
        } else {
            memcpy(to, from, n_bytes);
        }
    }
}

void card_copy(card_queue *queue, card_direction direction, card_rows rows) {
    if (graph.is_open && direction == CARD_WITHIN) {
        card_launch(queue, "memcpy");
        return;
    }
    const bool is_pinned = card_is_pinned(direction == CARD_UP ? rows.from : rows.to);
    card_count_copy(queue, direction, rows.n_rows * rows.row_bytes, is_pinned);
    for (size_t i = 0; i < rows.n_rows; i++) {
        copy_row(direction, (uint8_t *)rows.to + i * rows.to_stride,
                 (const uint8_t *)rows.from + i * rows.from_stride, rows.row_bytes,
                 is_pinned && !is_background() ? queue : NULL);
    }
}

void card_fill(card_queue *queue, void *to, int value, size_t n_bytes) {
    if (!graph.is_open) {
        card_store_bytes(to, value, n_bytes);
    }
    card_launch(queue, "memset");
}

void card_begin_graph(uint64_t duration_ns) {
    any_runs_graphs = runs_graphs = true;
    graph = (graph_work){.is_open = true, .duration_ns = duration_ns};
}

void card_end_graph(int n_nodes) {
    graph.is_open = false;
    if (graph.queue == NULL) {
        return;
    }
    const char *kind = graph.has_captured ? "captured" : graph.n_replays ? "replayed" : "direct";
    card_trace("graph %s %d %zu", kind, n_nodes, graph.n_launches + graph.n_replays);
    for (size_t i = 0; i < graph.run.n_kinds; i++) {
        card_trace("kernel %s %zu", graph.run.kinds[i].name, graph.run.kinds[i].count);
    }
    enqueue(graph.queue, LAUNCH_NS + graph.duration_ns);
}

void card_begin_capture(void) {
    graph.is_capturing = graph.has_captured = true;
    graph.captured = (card_recording){0};
}

bool card_is_capturing(void) {
    return graph.is_capturing;
}

card_recording *card_end_capture(void) {
    graph.is_capturing = false;
    return card_copy_recording(&graph.captured);
}

card_recording *card_copy_recording(const card_recording *recording) {
    card_recording *copy = malloc(sizeof *copy);
    if (copy == NULL) {
        abort();
    }
    *copy = *recording;
    return copy;
}

void card_replay(card_queue *queue, const card_recording *recording) {
    graph.n_replays++;
    graph.queue = queue;
    for (size_t i = 0; i < recording->n_kinds; i++) {
        record(&graph.run, recording->kinds[i].name, recording->kinds[i].count);
    }
}
