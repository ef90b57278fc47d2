/* server.h: an HTTP/1.1 server. One thread runs the sockets, and each request is handled on a
 * thread of its own, so a handler may parse, render and wait without holding up any other. */
#pragma once
#include "http/message.h"

typedef struct http_server http_server;
typedef struct http_exchange http_exchange;

/* It starts once the request's head is there, or has turned out to have a flaw. The response ends
 * when it returns. With a flaw it may run on the loop's thread, and so must answer at once, whole
 * and without reading the body. */
typedef void http_handler(void *context, const http_request *request, http_exchange *exchange);

typedef struct {
    const char *host;
    uint16_t port; /* 0 picks a free one */
    size_t max_connections;
    double timeout_seconds; /* for a client that neither sends nor reads; 0 or less: none */
    http_handler *handler;
    void *context;
} http_options;

/* Binds, and serves in the background. */
MUST_USE error_code http_server_create(const http_options *options, http_server **out,
                                       error_info *err);
/* Tells the running handlers to end, and waits for them. */
void http_server_destroy(http_server *server);
uint16_t http_server_port(const http_server *server);

typedef enum {
    HTTP_OPEN,
    HTTP_STOPPING, /* the server is stopping: end the response now */
    HTTP_GONE,     /* the client hung up: writes are dropped */
} http_state;

/* Waits for the body, decodes it, and sets the request's. Returns NULL, or why there is none. Until
 * this is called no body takes any memory, and a response without it closes the connection.
 * `shrink` may be NULL, and may run on the loop's thread. */
const http_flaw *http_read_body(http_exchange *exchange, http_body_shrinker *shrink);

/* Before http_begin. `text` has no line break. */
void http_add_header(http_exchange *exchange, const char *name, str text);
/* Once, before any write. `content_type` must be static. A response that is `streamed` goes out as
 * it is written; any other goes out whole, with its length. */
void http_begin(http_exchange *exchange, int status, const char *content_type, bool streamed);
/* In a stream, waits while the client is too far behind. */
void http_write(http_exchange *exchange, str bytes);
/* For want of memory to go on. A stream is cut off, and any other response becomes a 503. */
void http_abandon(http_exchange *exchange);
http_state http_state_of(http_exchange *exchange);

/* Waits until the deadline, a change of state, or an http_wake since the last wait. */
void http_wait(http_exchange *exchange, uint64_t deadline_ns);
/* Any thread, while the handler runs. */
void http_wake(void *exchange);
