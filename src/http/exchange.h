/* exchange.h: what a handler's thread and the event loop share, for the two files that make
 * up the HTTP server. */
#pragma once
#include <stdatomic.h>

#include "base/os.h"
#include "http/server.h"

enum { HTTP_MAX_UNSENT_BYTES = 64 << 10 }; /* in an exchange, and again in its connection */

typedef struct {
    http_state state;
    bool wants_body;
    bool has_body; /* or its flaw; until then, the message's body is the loop's */
    int status;    /* 0 until the response begins */
    bool is_streamed;
    bool is_woken;
    bool is_finished;
    strbuf headers; /* their lines */
    strbuf unsent;
} http_progress;

struct http_exchange {
    http_message message;
    void (*ring)(void *context); /* has the loop look at `shared` */
    void *context;
    os_monitor *monitor;
    http_progress shared; /* under the monitor */
    /* Bytes of bodies. Its own count belongs to the thread that has the message's body. */
    atomic_size_t *n_held_by_all;
    size_t n_held_bytes;
};

/* Sets the exchange's count. Sets the flaw if it grew, and that of all is past its limit. */
void http_exchange_hold(http_exchange *x, size_t n_bytes, http_flaw *flaw);

/* The status line and headers of a response that has begun. Needs the monitor. */
void http_exchange_write_head(const http_exchange *x, bool keeps_alive, strbuf *out);
