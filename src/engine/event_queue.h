/* event_queue.h: one request's events, on their way from the engine's thread to one reader.
 *
 * It is bounded: the writer asks for room before it computes anything. Progress and the last event
 * have places of their own, so they always fit. Only creation allocates. */
#pragma once
#include "base/error.h"
#include "lockstep.h"

typedef struct event_queue event_queue;

typedef struct {
    size_t max_text_bytes; /* of one event */
    size_t n_top;
    void (*on_ready)(void *context); /* or NULL */
    void *context;
} event_queue_options;

/* An empty event, whose `text` and `top` point to these buffers. */
typedef struct {
    ls_event *event;
    char *text;
    ls_logprob *top;
} event_buffers;

MUST_USE error_code event_queue_create(const event_queue_options *options, event_queue **out,
                                       error_info *err);
void event_queue_destroy(event_queue *q);

/* For the writer. The reader sees nothing until a flush. */
size_t event_queue_room(const event_queue *q);
bool event_queue_is_half_empty(const event_queue *q);
event_buffers event_queue_add(event_queue *q, ls_event_kind kind); /* needs room, unless the last */
void event_queue_add_progress(event_queue *q, const ls_usage *usage);
void event_queue_flush(event_queue *q);

/* For the reader. This gives back the event last read, and says if a writer may wait for that. */
bool event_queue_give_back(event_queue *q);
const ls_event *event_queue_read(event_queue *q, int timeout_ms);
void event_queue_abandon(event_queue *q); /* `on_ready` is not called after this returns */
