/* http.c: the HTTP server, and the only file that knows libevent.
 *
 * Only the loop's thread touches libevent's objects. A handler leaves its response in the exchange,
 * under the exchange's monitor, and rings the `deliver` event. An exchange lives until its handler
 * has returned, even if the connection goes first. */
#include "server/http.h"

#include <event2/buffer.h>
#include <event2/bufferevent.h>
#include <event2/event.h>
#include <event2/http.h>
#include <event2/http_struct.h>
#include <event2/listener.h>
#include <event2/thread.h>

#include "base/log.h"
#include "base/mem.h"
#include "base/os.h"

enum {
    MAX_BODY_BYTES = 128 << 20,
    MAX_HEADER_BYTES = 256 << 10,
    MAX_EXCHANGES = 1024,
    MAX_UNSENT_BYTES = 64 << 10, /* in an exchange, and again in its connection */
    LINGER_US = 20000,           /* for the last responses to leave, when stopping */
    ACCEPT_PAUSE_US = 250000,
    PEEK_PERIOD_US = 100000,
};

static const struct {
    enum evhttp_cmd_type command;
    const char *name;
} methods[] = {
    {EVHTTP_REQ_GET, "GET"},     {EVHTTP_REQ_POST, "POST"},     {EVHTTP_REQ_HEAD, "HEAD"},
    {EVHTTP_REQ_PUT, "PUT"},     {EVHTTP_REQ_DELETE, "DELETE"}, {EVHTTP_REQ_OPTIONS, "OPTIONS"},
    {EVHTTP_REQ_PATCH, "PATCH"},
};

struct http_server {
    http_handler *handler;
    void *context;
    uint16_t port;
    os_thread *thread;
    struct event_base *base;
    struct evhttp *http;
    struct event *stop;
    http_exchange *exchanges[MAX_EXCHANGES]; /* NULL where free */
    size_t n_exchanges;
    bool is_stopping;
};

struct http_exchange {
    /* Fixed before the handler starts. */
    http_server *server;
    http_request request;
    strbuf path;
    struct evbuffer *body;
    struct event *deliver;
    os_monitor *monitor;

    /* The loop's own. */
    size_t slot;
    os_thread *thread;
    struct evhttp_request *wire; /* NULL once the connection is gone */
    struct event *watch;
    bool has_begun;

    /* Under the monitor. */
    http_state state;
    int status;
    const char *content_type;
    bool is_streamed;
    bool is_woken;
    bool is_finished;
    strbuf unsent;
};

/* The handler's side */

void http_begin(http_exchange *exchange, int status, const char *content_type, bool streamed) {
    os_monitor_lock(exchange->monitor);
    ASSERT(exchange->status == 0);
    exchange->status = status;
    exchange->content_type = content_type;
    exchange->is_streamed = streamed;
    os_monitor_unlock(exchange->monitor);
    if (streamed) {
        event_active(exchange->deliver, 0, 0);
    }
}

void http_write(http_exchange *exchange, str bytes) {
    os_monitor_lock(exchange->monitor);
    const bool is_streamed = exchange->is_streamed;
    while (is_streamed && exchange->state == HTTP_OPEN &&
           exchange->unsent.len >= MAX_UNSENT_BYTES) {
        os_monitor_wait(exchange->monitor);
    }
    if (exchange->state != HTTP_GONE) {
        strbuf_add(&exchange->unsent, bytes);
    }
    os_monitor_unlock(exchange->monitor);
    if (is_streamed) {
        event_active(exchange->deliver, 0, 0);
    }
}

http_state http_state_of(http_exchange *exchange) {
    os_monitor_lock(exchange->monitor);
    const http_state state = exchange->state;
    os_monitor_unlock(exchange->monitor);
    return state;
}

void http_wait(http_exchange *exchange, uint64_t deadline_ns) {
    os_monitor_lock(exchange->monitor);
    while (!exchange->is_woken && exchange->state == HTTP_OPEN && os_now_ns() < deadline_ns) {
        os_monitor_wait_until(exchange->monitor, deadline_ns);
    }
    exchange->is_woken = false;
    os_monitor_unlock(exchange->monitor);
}

void http_wake(void *exchange) {
    http_exchange *x = exchange;
    os_monitor_lock(x->monitor);
    x->is_woken = true;
    os_monitor_wake_all(x->monitor);
    os_monitor_unlock(x->monitor);
}

static void run_handler(void *exchange) {
    http_exchange *x = exchange;
    const size_t n_bytes = evbuffer_get_length(x->body);
    const char *bytes = n_bytes > 0 ? (const char *)evbuffer_pullup(x->body, -1) : "";
    if (bytes != NULL) {
        x->request.body = (str){bytes, n_bytes};
        x->server->handler(x->server->context, &x->request, x);
    }
    os_monitor_lock(x->monitor);
    x->is_finished = true;
    os_monitor_unlock(x->monitor);
    event_active(x->deliver, 0, 0);
}

/* The loop's side */

static void raise_state(http_exchange *x, http_state state) {
    os_monitor_lock(x->monitor);
    x->state = state > x->state ? state : x->state;
    os_monitor_wake_all(x->monitor);
    os_monitor_unlock(x->monitor);
}

static void exchange_destroy(http_exchange *x) {
    if (x == NULL) {
        return;
    }
    os_thread_join(x->thread);
    struct event *events[] = {x->deliver, x->watch};
    for (size_t i = 0; i < COUNT_OF(events); i++) {
        if (events[i] != NULL) {
            event_free(events[i]);
        }
    }
    if (x->body != NULL) {
        evbuffer_free(x->body);
    }
    os_monitor_destroy(x->monitor);
    strbuf_free(&x->path);
    strbuf_free(&x->unsent);
    mem_free(x);
}

static void on_close(__attribute__((unused)) struct evhttp_connection *connection, void *exchange) {
    http_exchange *x = exchange;
    event_del(x->watch);
    /* After a failed write, libevent parts the request from its connection and leaves it to us. */
    if (evhttp_request_get_connection(x->wire) == NULL) {
        evhttp_request_free(x->wire);
    }
    x->wire = NULL;
    raise_state(x, HTTP_GONE);
}

static void hang_up(http_exchange *x) {
    evhttp_connection_free(evhttp_request_get_connection(x->wire));
}

/* libevent does not read while a response is due, so it would miss a hang-up. */
static void on_readable(evutil_socket_t socket_id, __attribute__((unused)) short what,
                        void *exchange) {
    http_exchange *x = exchange;
    const os_peer_state peer = os_socket_peek(socket_id);
    if (peer == OS_PEER_GONE) {
        hang_up(x);
    } else if (peer == OS_PEER_SENT) {
        /* A pipelined request keeps the socket readable until its turn, so look on a timer. */
        event_del(x->watch);
        event_assign(x->watch, x->server->base, socket_id, 0, on_readable, x);
        event_add(x->watch, &(struct timeval){.tv_usec = PEEK_PERIOD_US});
    }
}

static void on_drained(__attribute__((unused)) struct evhttp_connection *connection,
                       void *exchange) {
    const http_exchange *x = exchange;
    event_active(x->deliver, 0, 0);
}

static bool has_room(const http_exchange *x) {
    struct bufferevent *stream =
        evhttp_connection_get_bufferevent(evhttp_request_get_connection(x->wire));
    return evbuffer_get_length(bufferevent_get_output(stream)) < MAX_UNSENT_BYTES;
}

static void begin_response(http_exchange *x) {
    x->has_begun = true;
    struct evkeyvalq *headers = evhttp_request_get_output_headers(x->wire);
    evhttp_add_header(headers, "Content-Type", x->content_type);
    evhttp_add_header(headers, "Cache-Control", "no-cache");
    if (x->is_streamed) {
        if (x->wire->minor == 0) { /* HTTP/1.0 has no chunks: only closing can end a stream */
            evhttp_remove_header(evhttp_request_get_input_headers(x->wire), "Connection");
        }
        evhttp_add_header(headers, "X-Accel-Buffering", "no"); /* for proxies */
        evhttp_send_reply_start(x->wire, x->status, NULL);
    }
}

/* Passes on what the handler has written. Needs the monitor. False if the response is lost. */
static bool send_unsent(http_exchange *x) {
    if (x->unsent.failed || x->status == 0) {
        return false;
    }
    if (!x->has_begun) {
        begin_response(x);
    }
    if (x->unsent.len == 0 || evhttp_request_get_command(x->wire) == EVHTTP_REQ_HEAD) {
        return true;
    }
    struct evbuffer *output = evhttp_request_get_output_buffer(x->wire);
    if (evbuffer_add(output, x->unsent.ptr, x->unsent.len) != 0) {
        return false;
    }
    strbuf_truncate(&x->unsent, 0);
    os_monitor_wake_all(x->monitor);
    if (x->is_streamed) {
        evhttp_send_reply_chunk_with_cb(x->wire, output, on_drained, x);
    }
    return true;
}

static void exit_when_idle(const http_server *server) {
    if (server->is_stopping && server->n_exchanges == 0) {
        event_base_loopexit(server->base, &(struct timeval){.tv_usec = LINGER_US});
    }
}

static void finish(http_exchange *x) {
    if (x->wire != NULL) {
        event_del(x->watch);
        evhttp_connection_set_closecb(evhttp_request_get_connection(x->wire), NULL, NULL);
        if (x->is_streamed) {
            evhttp_send_reply_end(x->wire);
        } else {
            evhttp_send_reply(x->wire, x->status, NULL, NULL);
        }
    }
    http_server *server = x->server;
    server->exchanges[x->slot] = NULL;
    server->n_exchanges--;
    exchange_destroy(x);
    exit_when_idle(server);
}

static void on_deliver(__attribute__((unused)) evutil_socket_t none,
                       __attribute__((unused)) short what, void *exchange) {
    http_exchange *x = exchange;
    os_monitor_lock(x->monitor);
    const bool is_finished = x->is_finished;
    const bool is_lost = x->wire != NULL && (is_finished || has_room(x)) && !send_unsent(x);
    os_monitor_unlock(x->monitor);
    if (is_lost) {
        hang_up(x);
    }
    if (is_finished) {
        finish(x);
    }
}

static http_exchange *exchange_create(http_server *server, struct evhttp_request *wire) {
    http_exchange *x = mem_alloc(1, sizeof *x);
    if (x == NULL) {
        return NULL;
    }
    x->server = server;
    x->wire = wire;
    for (size_t i = 0; i < COUNT_OF(methods); i++) {
        if (methods[i].command == evhttp_request_get_command(wire)) {
            x->request.method = methods[i].name;
        }
    }
    const char *path = evhttp_uri_get_path(evhttp_request_get_evhttp_uri(wire));
    strbuf_add(&x->path, str_from(path != NULL ? path : ""));
    const size_t path_bytes = x->path.len + 1;
    const char *query = evhttp_uri_get_query(evhttp_request_get_evhttp_uri(wire));
    strbuf_printf(&x->path, "%c%s", '\0', query != NULL ? query : "");
    x->request.path = x->path.ptr;
    x->request.query = x->path.failed ? "" : x->path.ptr + path_bytes;

    const evutil_socket_t socket_id =
        bufferevent_getfd(evhttp_connection_get_bufferevent(evhttp_request_get_connection(wire)));
    x->watch = event_new(server->base, socket_id, EV_READ | EV_PERSIST, on_readable, x);
    x->deliver = event_new(server->base, -1, 0, on_deliver, x);
    x->body = evbuffer_new();
    x->monitor = os_monitor_create();
    error_info err;
    if (x->path.failed || x->watch == NULL || x->deliver == NULL || x->body == NULL ||
        x->monitor == NULL || event_add(x->watch, NULL) != 0 ||
        evbuffer_add_buffer(x->body, evhttp_request_get_input_buffer(wire)) != 0 ||
        os_thread_start(run_handler, x, &x->thread, &err) != ERROR_NONE) {
        exchange_destroy(x);
        return NULL;
    }
    return x;
}

static void on_request(struct evhttp_request *wire, void *context) {
    http_server *server = context;
    const bool is_open = !server->is_stopping && server->n_exchanges < MAX_EXCHANGES;
    http_exchange *x = is_open ? exchange_create(server, wire) : NULL;
    if (x == NULL) {
        log_write(LOG_WARNING, "refused a request, with %zu in progress", server->n_exchanges);
        evhttp_send_error(wire, HTTP_SERVUNAVAIL, NULL);
        return;
    }
    while (server->exchanges[x->slot] != NULL) {
        x->slot++;
    }
    server->exchanges[x->slot] = x;
    server->n_exchanges++;
    evhttp_connection_set_closecb(evhttp_request_get_connection(wire), on_close, x);
}

static void on_stop(__attribute__((unused)) evutil_socket_t none,
                    __attribute__((unused)) short what, void *context) {
    http_server *server = context;
    server->is_stopping = true;
    for (size_t i = 0; i < MAX_EXCHANGES; i++) {
        if (server->exchanges[i] != NULL) {
            raise_state(server->exchanges[i], HTTP_STOPPING);
        }
    }
    exit_when_idle(server);
}

static void resume_accepting(__attribute__((unused)) evutil_socket_t none,
                             __attribute__((unused)) short what, void *listener) {
    evconnlistener_enable(listener);
}

/* Out of descriptors, the waiting connection stays readable, and the loop would spin on it. */
static void on_accept_error(struct evconnlistener *listener, __attribute__((unused)) void *http) {
    log_write(LOG_WARNING, "cannot accept a connection: %s",
              evutil_socket_error_to_string(EVUTIL_SOCKET_ERROR()));
    const struct timeval pause = {.tv_usec = ACCEPT_PAUSE_US};
    if (event_base_once(evconnlistener_get_base(listener), -1, EV_TIMEOUT, resume_accepting,
                        listener, &pause) == 0) {
        evconnlistener_disable(listener);
    }
}

static void run_loop(void *context) {
    const http_server *server = context;
    event_base_loop(server->base, EVLOOP_NO_EXIT_ON_EMPTY);
}

static error_code start(http_server *server, const char *host, uint16_t port, error_info *err) {
    server->base = evthread_use_pthreads() == 0 ? event_base_new() : NULL;
    if (server->base == NULL) {
        return error_set(err, ERROR_IO, "cannot start the event loop");
    }
    server->http = evhttp_new(server->base);
    server->stop = event_new(server->base, -1, 0, on_stop, server);
    if (server->http == NULL || server->stop == NULL) {
        return error_memory(err);
    }
    ev_uint16_t allowed = 0;
    for (size_t i = 0; i < COUNT_OF(methods); i++) {
        allowed |= methods[i].command;
    }
    evhttp_set_allowed_methods(server->http, allowed);
    evhttp_set_max_body_size(server->http, MAX_BODY_BYTES);
    evhttp_set_max_headers_size(server->http, MAX_HEADER_BYTES);
    evhttp_set_gencb(server->http, on_request, server);

    int socket_id = -1;
    TRY(os_socket_listen(host, port, &socket_id, &server->port, err));
    struct evconnlistener *listener = evconnlistener_new(
        server->base, NULL, NULL, LEV_OPT_CLOSE_ON_FREE | LEV_OPT_CLOSE_ON_EXEC, 0, socket_id);
    if (listener == NULL) {
        os_socket_close(socket_id);
        return error_memory(err);
    }
    if (evhttp_bind_listener(server->http, listener) == NULL) {
        evconnlistener_free(listener);
        return error_memory(err);
    }
    evconnlistener_set_error_cb(listener, on_accept_error);
    TRY(os_signal_set(OS_SIGNAL_BROKEN_PIPE, OS_SIGNAL_IGNORE, err));
    return os_thread_start(run_loop, server, &server->thread, err);
}

error_code http_server_create(const char *host, uint16_t port, http_handler *handler, void *context,
                              http_server **out, error_info *err) {
    http_server *server = mem_alloc(1, sizeof *server);
    if (server == NULL) {
        return error_memory(err);
    }
    server->handler = handler;
    server->context = context;
    const error_code code = start(server, host, port, err);
    if (code != ERROR_NONE) {
        http_server_destroy(server);
        return code;
    }
    *out = server;
    return ERROR_NONE;
}

void http_server_destroy(http_server *server) {
    if (server == NULL) {
        return;
    }
    if (server->thread != NULL) {
        event_active(server->stop, 0, 0);
        os_thread_join(server->thread);
    }
    if (server->http != NULL) {
        evhttp_free(server->http);
    }
    if (server->stop != NULL) {
        event_free(server->stop);
    }
    if (server->base != NULL) {
        event_base_free(server->base);
    }
    mem_free(server);
}

uint16_t http_server_port(const http_server *server) {
    return server->port;
}
