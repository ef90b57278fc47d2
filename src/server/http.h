/* http.h: an HTTP/1.1 server. One thread runs the sockets, and each request is handled on a thread
 * of its own, so a handler may parse, render and wait without holding up any other. */
#pragma once
#include "base/error.h"
#include "base/str.h"

typedef struct http_server http_server;
typedef struct http_exchange http_exchange;

typedef struct {
    const char *method; /* "GET" */
    const char *path;   /* without the query */
    const char *query;  /* after the question mark, not decoded */
    str body;
} http_request;

/* The response ends when the handler returns. */
typedef void http_handler(void *context, const http_request *request, http_exchange *exchange);

/* Binds, and serves in the background. Port 0 picks a free one. */
MUST_USE error_code http_server_create(const char *host, uint16_t port, http_handler *handler,
                                       void *context, http_server **out, error_info *err);
/* Tells the running handlers to end, and waits for them. */
void http_server_destroy(http_server *server);
uint16_t http_server_port(const http_server *server);

typedef enum {
    HTTP_OPEN,
    HTTP_STOPPING, /* the server is stopping: end the response now */
    HTTP_GONE,     /* the client hung up: writes are dropped */
} http_state;

/* Once, before any write. `content_type` must be static. A response that is `streamed` goes out as
 * it is written; any other goes out whole, with its length. */
void http_begin(http_exchange *exchange, int status, const char *content_type, bool streamed);
/* In a stream, waits while the client is too far behind. */
void http_write(http_exchange *exchange, str bytes);
http_state http_state_of(http_exchange *exchange);

/* Waits until the deadline, a change of state, or an http_wake since the last wait. */
void http_wait(http_exchange *exchange, uint64_t deadline_ns);
/* Any thread, while the handler runs. */
void http_wake(void *exchange);
