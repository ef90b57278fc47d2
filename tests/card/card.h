/* card.h: a graphics card that computes nothing. It has memory, queues and a clock, and writes what
 * it is asked to do to a trace. docs/internals/simulated-card.md has the variables and the trace.
 *
 * This library is preloaded into a server, and knows nothing of ggml. Any thread may call it, but
 * only one at a time may be inside a graph. */
#pragma once
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum { CARD_KIB = 1 << 10, CARD_MIB = 1 << 20 };

size_t card_setting(const char *variable, size_t usual);
__attribute__((format(printf, 1, 2))) void card_trace(const char *format, ...);
/* It changes whenever the reader has emptied the trace. */
unsigned card_phase(void);

/* Time passes only while the host waits for the card. */
uint64_t card_now_ns(void);
void card_sleep_until(uint64_t time_ns);

size_t card_capability(void); /* such as 89 */
/* Then it keeps every upload, and ggml's CPU backend computes its graphs. For small models. */
bool card_computes(void);
size_t card_total_bytes(void);
size_t card_free_bytes(void);
bool card_take(size_t n_bytes);
void card_give_back(size_t n_bytes);
void *card_allocate(size_t n_bytes); /* NULL if it does not fit */
void card_release(void *address);
void *card_allocate_pinned(size_t n_bytes);
void card_release_pinned(void *address);
void card_pin(void *address, size_t n_bytes);
void card_unpin(void *address);
bool card_is_pinned(const void *address);

/* The card keeps small uploads. A large one from pinned memory is only noted, and a reader asks
 * for the part that it needs. Other large ones are weights, and are dropped. */
void card_store(void *to, const void *from, size_t n_bytes);
void card_store_bytes(void *to, int value, size_t n_bytes);
void card_will_read(void *address, size_t n_bytes);
void card_will_write(void *address, size_t n_bytes);
/* False for a large range that nothing has written. */
bool card_has_values(const void *address, size_t n_bytes);

/* A point in a queue's work is the time at which the card gets there. */
typedef struct {
    uint64_t done_ns;
} card_queue;

typedef enum { CARD_UP, CARD_DOWN, CARD_WITHIN } card_direction;

typedef struct {
    void *to;
    const void *from;
    size_t row_bytes, n_rows, to_stride, from_stride;
} card_rows;

void card_copy(card_queue *queue, card_direction direction, card_rows rows);
void card_count_copy(card_queue *queue, card_direction direction, size_t n_bytes, bool is_pinned);
void card_fill(card_queue *queue, void *to, int value, size_t n_bytes);
/* Only a wait for unfinished work counts. */
void card_wait(const card_queue *point);
void card_wait_for_all(void);
void card_follow(card_queue *queue, const card_queue *point);

typedef struct card_recording card_recording;

/* These bracket a ggml graph, which takes the card `duration_ns`. */
void card_begin_graph(uint64_t duration_ns);
void card_end_graph(int n_nodes);
/* `kernel` must outlive the card. */
void card_launch(card_queue *queue, const char *kernel);
void card_begin_capture(void);
bool card_is_capturing(void);
card_recording *card_end_capture(void);
card_recording *card_copy_recording(const card_recording *recording);
void card_replay(card_queue *queue, const card_recording *recording);
