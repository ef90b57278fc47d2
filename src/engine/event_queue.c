/* event_queue.c: a ring of events, described by counts that only grow:
 *
 *   n_returned <= n_read <= n_flushed <= n_added <= n_returned + capacity */
#include "engine/event_queue.h"

#include <stdatomic.h>

#include "base/mem.h"
#include "base/os.h"

/* An event may carry the whole vocabulary; the ring is then shorter. */
enum { MIN_EVENTS = 4, MAX_EVENTS = 256, BUDGET_BYTES = 8 << 20 };

struct event_queue {
    event_queue_options options; /* `on_ready` under the lock */
    size_t capacity;
    /* [capacity + 1]: the ring, then the last event. Touched only as they are used. */
    ls_event *events;
    char *texts;
    ls_logprob *tops;
    atomic_size_t n_returned;

    struct {
        size_t n_added;
        bool has_progress, has_last;
        ls_usage progress;
    } writer, flushed; /* the second is a copy of the first, under the lock */
    os_monitor *monitor;

    size_t n_read;
    bool has_read_last;
    ls_event progress_event;
};

error_code event_queue_create(const event_queue_options *options, event_queue **out,
                              error_info *err) {
    event_queue *q = mem_alloc(1, sizeof *q);
    if (q == NULL) {
        return error_memory(err);
    }
    const size_t top_bytes = options->n_top * sizeof *q->tops;
    const size_t n_fitting =
        BUDGET_BYTES / (sizeof *q->events + options->max_text_bytes + top_bytes);
    q->options = *options;
    q->capacity = size_min(size_max(n_fitting, MIN_EVENTS), MAX_EVENTS);
    q->events = mem_resize(NULL, q->capacity + 1, sizeof *q->events);
    q->texts = mem_resize(NULL, q->capacity + 1, options->max_text_bytes);
    q->tops = mem_resize(NULL, q->capacity + 1, top_bytes);
    q->monitor = os_monitor_create();
    if (q->events == NULL || q->texts == NULL || q->tops == NULL || q->monitor == NULL) {
        event_queue_destroy(q);
        return error_memory(err);
    }
    *out = q;
    return ERROR_NONE;
}

void event_queue_destroy(event_queue *q) {
    if (q != NULL) {
        os_monitor_destroy(q->monitor);
        mem_free(q->events);
        mem_free(q->texts);
        mem_free(q->tops);
        mem_free(q);
    }
}

size_t event_queue_room(const event_queue *q) {
    return q->capacity - (q->writer.n_added - atomic_load(&q->n_returned));
}

bool event_queue_is_half_empty(const event_queue *q) {
    return event_queue_room(q) >= q->capacity / 2;
}

event_buffers event_queue_add(event_queue *q, ls_event_kind kind) {
    ASSERT(!q->writer.has_last && (kind == LS_EVENT_DONE || event_queue_room(q) > 0));
    q->writer.has_last = kind == LS_EVENT_DONE;
    const size_t index = q->writer.has_last ? q->capacity : q->writer.n_added++ % q->capacity;
    const event_buffers out = {&q->events[index], q->texts + index * q->options.max_text_bytes,
                               q->tops + index * q->options.n_top};
    *out.event = (ls_event){.kind = kind, .text = {out.text, 0}, .top = out.top};
    return out;
}

void event_queue_add_progress(event_queue *q, const ls_usage *usage) {
    q->writer.has_progress = true;
    q->writer.progress = *usage;
}

void event_queue_flush(event_queue *q) {
    os_monitor_lock(q->monitor);
    const bool is_news = q->writer.n_added > q->flushed.n_added || q->writer.has_progress ||
                         q->writer.has_last > q->flushed.has_last;
    q->writer.has_progress |= q->flushed.has_progress;
    q->flushed = q->writer;
    q->writer.has_progress = false;
    if (is_news && q->options.on_ready != NULL) {
        q->options.on_ready(q->options.context);
    }
    os_monitor_unlock(q->monitor);
    if (is_news) {
        os_monitor_wake_all(q->monitor);
    }
}

bool event_queue_give_back(event_queue *q) {
    if (atomic_exchange(&q->n_returned, q->n_read) == q->n_read) {
        return false;
    }
    os_monitor_lock(q->monitor);
    const size_t room = q->capacity - (q->flushed.n_added - q->n_read);
    os_monitor_unlock(q->monitor);
    return room <= q->capacity / 2;
}

/* Under the lock. */
static const ls_event *take(event_queue *q) {
    if (q->flushed.has_progress) {
        q->flushed.has_progress = false;
        q->progress_event =
            (ls_event){.kind = LS_EVENT_PROGRESS, .text = {"", 0}, .usage = q->flushed.progress};
        return &q->progress_event;
    }
    if (q->n_read < q->flushed.n_added) {
        return &q->events[q->n_read++ % q->capacity];
    }
    q->has_read_last = q->flushed.has_last;
    return q->has_read_last ? &q->events[q->capacity] : NULL;
}

const ls_event *event_queue_read(event_queue *q, int timeout_ms) {
    if (q->has_read_last) {
        return NULL;
    }
    const uint64_t deadline_ns = timeout_ms > 0 ? os_now_ns() + (uint64_t)timeout_ms * 1000000 : 0;
    os_monitor_lock(q->monitor);
    const ls_event *event = take(q);
    while (event == NULL && (timeout_ms < 0 || os_now_ns() < deadline_ns)) {
        if (timeout_ms < 0) {
            os_monitor_wait(q->monitor);
        } else {
            os_monitor_wait_until(q->monitor, deadline_ns);
        }
        event = take(q);
    }
    os_monitor_unlock(q->monitor);
    return event;
}

void event_queue_abandon(event_queue *q) {
    os_monitor_lock(q->monitor);
    q->options.on_ready = NULL;
    os_monitor_unlock(q->monitor);
}
