/* server.c: the HTTP server's event loop, on libevent.
 *
 * Only the loop's thread touches libevent's objects, but for ringing a connection's `deliver`
 * event. A connection serves one request at a time, and lives until its handler has returned, even
 * if the socket goes first. Each callback ends in `settle`, which alone frees a connection. */
#include <errno.h>
#include <event2/buffer.h>
#include <event2/bufferevent.h>
#include <event2/event.h>
#include <event2/listener.h>
#include <event2/thread.h>

#include "base/log.h"
#include "base/mem.h"
#include "http/exchange.h"
#include "http/reserve.h"

/* Three times what the deepest template takes; schemas take less. Sanitizers need more. */
#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
enum { HANDLER_STACK_BYTES = 8 << 20 };
#else
enum { HANDLER_STACK_BYTES = 4 << 20 };
#endif

enum {
    MAX_UNREAD_BYTES = 64 << 10,
    MAX_SURPLUS = 64,         /* connections past the limit, which are only told so */
    MIN_IDLE_NS = 1000000000, /* before a connection makes way for a new one */
    LINGER_SECONDS = 2,
    MAX_LINGER_SECONDS = 30,
    STOP_GRACE_US = 500000, /* for the last responses to leave */
    ACCEPT_PAUSE_US = 250000,
};

typedef enum {
    READING_HEAD,
    HANDLING,
    READING_BODY, /* which the handler waits for */
    CLOSING,      /* once the response has left */
    /* To close with bytes unread would reset the connection, and a client that is still sending
     * would never see why it was refused. */
    LINGERING,
} phase;

typedef struct connection connection;
struct connection {
    http_server *server;
    connection *previous, *next;
    struct bufferevent *wire; /* NULL once the socket is gone */
    struct event *deliver;
    phase phase;
    uint64_t since_ns; /* in this phase */
    bool is_surplus;   /* it is only told why it cannot be served */
    bool took_spare;   /* descriptor, which is that reason */

    http_exchange exchange;
    bool has_handler;
    os_thread *thread; /* the handler's, if it has one */
    bool has_begun_body, has_begun_response;
    bool keeps_alive, must_linger;
};

struct http_server {
    http_options options;
    os_thread *thread;
    struct event_base *base;
    struct evconnlistener *listener;
    struct event *stop, *resume, *close_refused;
    http_reserve reserve;
    connection *connections;
    size_t n_connections, n_handlers;
    atomic_size_t n_held_bytes; /* of bodies; handlers change it too */
    bool is_stopping, is_exiting;
};

static void ring(void *context) {
    const connection *c = context;
    event_active(c->deliver, 0, 0);
}

static void run_handler(void *context) {
    connection *c = context;
    http_exchange *x = &c->exchange;
    c->server->options.handler(c->server->options.context, &x->message.request, x);
    os_monitor_lock(x->monitor);
    x->shared.is_finished = true;
    os_monitor_unlock(x->monitor);
    ring(c);
}

static void enter(connection *c, phase next) {
    c->phase = next;
    c->since_ns = os_now_ns();
}

static void raise_state(connection *c, http_state state) {
    http_exchange *x = &c->exchange;
    os_monitor_lock(x->monitor);
    x->shared.state = state > x->shared.state ? state : x->shared.state;
    os_monitor_wake_all(x->monitor);
    os_monitor_unlock(x->monitor);
}

static void hang_up(connection *c) {
    if (c->wire != NULL) {
        bufferevent_free(c->wire);
        c->wire = NULL;
        raise_state(c, HTTP_GONE);
    }
}

static size_t unsent_bytes(const connection *c) {
    return evbuffer_get_length(bufferevent_get_output(c->wire));
}

static void refuse_socket(http_server *server, int socket_id) {
    log_write(LOG_WARNING, "refused a connection with 503: no memory or connection is left");
    http_reserve_refuse(&server->reserve, socket_id);
    event_add(server->close_refused, &(struct timeval){.tv_sec = LINGER_SECONDS});
}

/* Ends a connection for which memory has run out, with an answer if none is under way. */
static void give_up(connection *c) {
    const int socket_id = bufferevent_getfd(c->wire);
    const bool can_answer = !c->has_begun_response && c->phase < CLOSING && unsent_bytes(c) == 0;
    if (can_answer && bufferevent_setfd(c->wire, -1) == 0) {
        refuse_socket(c->server, socket_id);
    }
    hang_up(c);
}

static void clear_request(connection *c) {
    http_message_free(&c->exchange.message);
    strbuf_free(&c->exchange.shared.headers);
    strbuf_free(&c->exchange.shared.unsent);
    c->exchange.shared = (http_progress){0};
    http_exchange_hold(&c->exchange, 0, &c->exchange.message.body_flaw);
    c->has_begun_body = false;
    c->has_begun_response = false;
}

static void connection_destroy(connection *c) {
    http_server *server = c->server;
    *(c->previous != NULL ? &c->previous->next : &server->connections) = c->next;
    if (c->next != NULL) {
        c->next->previous = c->previous;
    }
    server->n_connections--;
    if (c->wire != NULL) {
        bufferevent_free(c->wire);
    }
    if (c->deliver != NULL) {
        event_free(c->deliver);
    }
    clear_request(c);
    os_monitor_destroy(c->exchange.monitor);
    mem_free(c);
}

/* Reading */

static void start_handler(connection *c) {
    http_flaw *flaw = &c->exchange.message.request.flaw;
    if (c->took_spare && flaw->status == 0) {
        http_flaw_set(flaw, 503, "the server has reached its limit of open files (ulimit -n)");
    } else if (c->is_surplus && flaw->status == 0) {
        http_flaw_set(flaw, 503, "the server has reached its limit of %zu connections",
                      c->server->options.max_connections);
    }
    enter(c, HANDLING);
    c->has_handler = true;
    c->server->n_handlers++;
    error_info err;
    if (os_thread_start_sized(HANDLER_STACK_BYTES, run_handler, c, &c->thread, &err) !=
        ERROR_NONE) {
        if (flaw->status == 0) {
            http_flaw_set(flaw, 503, "%s", err.message);
        }
        run_handler(c);
    }
}

static void hand_over_body(connection *c) {
    enter(c, HANDLING);
    os_monitor_lock(c->exchange.monitor);
    c->exchange.shared.has_body = true;
    os_monitor_wake_all(c->exchange.monitor);
    os_monitor_unlock(c->exchange.monitor);
}

static size_t read_body(connection *c, str bytes) {
    http_message *m = &c->exchange.message;
    const size_t n_taken = http_message_read_body(m, bytes);
    http_exchange_hold(&c->exchange, m->body.len, &m->body_flaw);
    if (m->is_whole || m->body_flaw.status != 0) {
        hand_over_body(c);
    }
    return n_taken;
}

/* Returns how many of the bytes are dealt with. The others wait. */
static size_t read_some(connection *c, str bytes) {
    if (c->phase == READING_BODY) {
        return read_body(c, bytes);
    }
    if (c->phase == READING_HEAD && unsent_bytes(c) < HTTP_MAX_UNSENT_BYTES) {
        return http_message_read_head(&c->exchange.message, bytes);
    }
    return c->phase == CLOSING || c->phase == LINGERING ? bytes.len : 0;
}

/* Reading goes on while a handler runs, since that is how a hang-up shows. */
static void take_input(connection *c) {
    struct evbuffer *input = bufferevent_get_input(c->wire);
    for (size_t n_taken = 1; n_taken > 0 && evbuffer_get_length(input) > 0;) {
        const char *bytes = (const char *)evbuffer_pullup(input, -1);
        if (bytes == NULL) {
            give_up(c);
            return;
        }
        n_taken = read_some(c, (str){bytes, evbuffer_get_length(input)});
        evbuffer_drain(input, n_taken);
        if (c->phase == READING_HEAD && c->exchange.message.has_head) {
            start_handler(c);
        }
    }
    const bool has_room = evbuffer_get_length(input) < MAX_UNREAD_BYTES;
    if (has_room != ((bufferevent_get_enabled(c->wire) & EV_READ) != 0)) {
        (has_room ? bufferevent_enable : bufferevent_disable)(c->wire, EV_READ);
    }
}

static void close_when_sent(connection *c) {
    if (c->phase == CLOSING && unsent_bytes(c) == 0 && c->must_linger) {
        enter(c, LINGERING);
        os_socket_end_output(bufferevent_getfd(c->wire));
        bufferevent_set_timeouts(c->wire, &(struct timeval){.tv_sec = LINGER_SECONDS}, NULL);
    }
    const bool is_over = c->phase == LINGERING
                             ? c->server->is_stopping ||
                                   os_now_ns() - c->since_ns > MAX_LINGER_SECONDS * 1000000000ULL
                             : c->phase == CLOSING && unsent_bytes(c) == 0;
    if (is_over) {
        hang_up(c);
    }
}

static void exit_when_idle(http_server *server) {
    if (server->is_stopping && server->n_connections == 0) {
        event_base_loopexit(server->base, NULL);
    } else if (server->is_stopping && server->n_handlers == 0 && !server->is_exiting) {
        server->is_exiting = true;
        event_base_loopexit(server->base, &(struct timeval){.tv_usec = STOP_GRACE_US});
    }
}

/* Does whatever has become possible. `c` may be gone afterwards. */
static void settle(connection *c) {
    http_server *server = c->server;
    if (server->is_stopping && c->phase == READING_HEAD) {
        enter(c, CLOSING);
    }
    if (c->wire != NULL) {
        take_input(c);
    }
    if (c->wire != NULL) {
        close_when_sent(c);
    }
    if (c->wire == NULL && !c->has_handler) {
        connection_destroy(c);
    }
    exit_when_idle(server);
}

static void on_readable(__attribute__((unused)) struct bufferevent *wire, void *context) {
    settle(context);
}

static void time_out(connection *c) {
    http_message *m = &c->exchange.message;
    const bool is_awaited =
        c->phase == READING_BODY || (c->phase == READING_HEAD && m->head.len > 0);
    if (is_awaited) {
        http_flaw_set(c->phase == READING_BODY ? &m->body_flaw : &m->request.flaw, 408,
                      "the rest of the request did not come within the limit of %g s (--timeout)",
                      c->server->options.timeout_seconds);
    }
    if (c->phase == READING_BODY) {
        hand_over_body(c);
    } else if (is_awaited) {
        http_message_end_head(m);
        start_handler(c);
    } else if (c->phase != HANDLING && unsent_bytes(c) == 0) {
        hang_up(c);
    }
}

static void on_trouble(__attribute__((unused)) struct bufferevent *wire, short what,
                       void *context) {
    connection *c = context;
    if (what == (BEV_EVENT_TIMEOUT | BEV_EVENT_READING)) {
        time_out(c);
    } else if ((what & BEV_EVENT_ERROR) != 0 && errno == ENOMEM) {
        give_up(c);
    } else {
        if (what & BEV_EVENT_TIMEOUT) {
            log_write(LOG_INFO, "dropped a client that read nothing for %g s (--timeout)",
                      c->server->options.timeout_seconds);
        }
        hang_up(c);
    }
    settle(c);
}

/* Writing */

/* libevent does this by itself, unless it lacked memory for its callback, which it does not tell.
 */
static bool begin_writing(const connection *c) {
    return unsent_bytes(c) > 0 || bufferevent_enable(c->wire, EV_WRITE) == 0;
}

static bool put(const connection *c, str bytes) {
    return begin_writing(c) && bufferevent_write(c->wire, bytes.ptr, bytes.len) == 0;
}

static bool send_head(connection *c) {
    const http_exchange *x = &c->exchange;
    const http_message *m = &x->message;
    c->must_linger = !m->is_whole;
    c->keeps_alive = m->keeps_alive && m->is_whole && !c->is_surplus && !c->server->is_stopping &&
                     !(m->is_old && x->shared.is_streamed);
    strbuf head = {0};
    http_exchange_write_head(x, c->keeps_alive, &head);
    /* With room for the body too, since no other answer can follow the head. */
    c->has_begun_response =
        !head.failed && !x->shared.headers.failed &&
        evbuffer_expand(bufferevent_get_output(c->wire), head.len + x->shared.unsent.len) == 0 &&
        put(c, strbuf_str(&head));
    strbuf_free(&head);
    return c->has_begun_response;
}

/* Passes on what the handler has written. Needs the monitor. False if the response is lost. */
static bool send_unsent(connection *c) {
    http_exchange *x = &c->exchange;
    http_progress *shared = &x->shared;
    if (shared->unsent.failed || shared->status == 0 || (!c->has_begun_response && !send_head(c))) {
        return false;
    }
    const bool has_body = strcmp(x->message.request.method, "HEAD") != 0;
    const bool is_chunked = has_body && shared->is_streamed && !x->message.is_old;
    const str bytes = strbuf_str(&shared->unsent);
    bool is_sent = true;
    if (is_chunked && bytes.len > 0) {
        is_sent = begin_writing(c) &&
                  evbuffer_add_printf(bufferevent_get_output(c->wire), "%zx\r\n", bytes.len) > 0 &&
                  put(c, bytes) && put(c, STR("\r\n"));
    } else if (has_body && bytes.len > 0) {
        is_sent = put(c, bytes);
    }
    strbuf_truncate(&shared->unsent, 0);
    os_monitor_wake_all(x->monitor);
    return is_sent && (!is_chunked || !shared->is_finished || put(c, STR("0\r\n\r\n")));
}

static void begin_body(connection *c) {
    const http_message *m = &c->exchange.message;
    c->has_begun_body = true;
    if (m->is_whole) {
        hand_over_body(c);
        return;
    }
    enter(c, READING_BODY);
    bufferevent_enable(c->wire, EV_READ); /* which starts the timeout anew */
    if (m->expects_continue && !put(c, STR("HTTP/1.1 100 Continue\r\n\r\n"))) {
        give_up(c);
    }
}

static void finish(connection *c) {
    os_thread_join(c->thread);
    c->thread = NULL;
    c->has_handler = false;
    c->server->n_handlers--;
    event_del(c->deliver);
    clear_request(c);
    enter(c, c->keeps_alive ? READING_HEAD : CLOSING);
    if (c->wire != NULL) {
        bufferevent_enable(c->wire, EV_READ);
    }
}

static void deliver(connection *c) {
    http_exchange *x = &c->exchange;
    os_monitor_lock(x->monitor);
    const bool is_finished = x->shared.is_finished;
    const bool wants_body = x->shared.wants_body;
    const bool is_due =
        c->wire != NULL &&
        (is_finished || (x->shared.is_streamed && unsent_bytes(c) < HTTP_MAX_UNSENT_BYTES));
    const bool is_lost = is_due && !send_unsent(c);
    os_monitor_unlock(x->monitor);
    if (is_lost) {
        give_up(c);
    }
    if (is_finished) {
        finish(c);
    } else if (wants_body && !c->has_begun_body && c->wire != NULL) {
        begin_body(c);
    }
    settle(c);
}

static void on_ring(__attribute__((unused)) evutil_socket_t none,
                    __attribute__((unused)) short what, void *context) {
    deliver(context);
}

static void on_drained(__attribute__((unused)) struct bufferevent *wire, void *context) {
    deliver(context);
}

/* Accepting */

static void close_longest_idle(const http_server *server) {
    connection *idlest = NULL;
    for (connection *c = server->connections; c != NULL; c = c->next) {
        const bool is_idle =
            c->phase == LINGERING || (c->phase == READING_HEAD && unsent_bytes(c) == 0);
        if (is_idle && (idlest == NULL || c->since_ns < idlest->since_ns)) {
            idlest = c;
        }
    }
    if (idlest != NULL && os_now_ns() - idlest->since_ns >= MIN_IDLE_NS) {
        connection_destroy(idlest);
    }
}

static bool connection_open(connection *c) {
    const http_server *server = c->server;
    c->deliver = event_new(server->base, -1, 0, on_ring, c);
    bufferevent_setcb(c->wire, on_readable, on_drained, on_trouble, c);
    const double seconds = server->options.timeout_seconds;
    if (seconds > 0 && seconds < INT32_MAX) {
        struct timeval timeout = {.tv_sec = (int32_t)seconds};
        timeout.tv_usec = (int32_t)((seconds - (double)timeout.tv_sec) * 1e6);
        bufferevent_set_timeouts(c->wire, &timeout, &timeout);
    }
    return c->deliver != NULL && bufferevent_enable(c->wire, EV_READ) == 0;
}

static void on_accept(__attribute__((unused)) struct evconnlistener *listener,
                      evutil_socket_t socket_id, __attribute__((unused)) struct sockaddr *address,
                      __attribute__((unused)) int address_bytes, void *context) {
    http_server *server = context;
    const size_t limit = server->options.max_connections;
    if (server->n_connections >= limit) {
        close_longest_idle(server);
    }
    connection *c = server->n_connections < limit + MAX_SURPLUS ? mem_alloc(1, sizeof *c) : NULL;
    os_monitor *monitor = c != NULL ? os_monitor_create() : NULL;
    struct bufferevent *wire =
        monitor != NULL ? bufferevent_socket_new(server->base, socket_id, BEV_OPT_CLOSE_ON_FREE)
                        : NULL;
    if (wire == NULL) {
        os_monitor_destroy(monitor);
        mem_free(c);
        refuse_socket(server, socket_id);
        return;
    }
    const bool took_spare = !http_reserve_hold_spares(&server->reserve);
    *c = (connection){.server = server,
                      .next = server->connections,
                      .wire = wire,
                      .is_surplus = took_spare || server->n_connections >= limit,
                      .took_spare = took_spare,
                      .exchange = {.ring = ring,
                                   .context = c,
                                   .monitor = monitor,
                                   .n_held_by_all = &server->n_held_bytes}};
    if (c->next != NULL) {
        c->next->previous = c;
    }
    server->connections = c;
    server->n_connections++;
    enter(c, READING_HEAD);
    if (!connection_open(c)) {
        give_up(c);
        connection_destroy(c);
    }
}

static void on_resume(__attribute__((unused)) evutil_socket_t none,
                      __attribute__((unused)) short what, void *context) {
    const http_server *server = context;
    evconnlistener_enable(server->listener);
}

static void on_close_refused(__attribute__((unused)) evutil_socket_t none,
                             __attribute__((unused)) short what, void *context) {
    http_server *server = context;
    http_reserve_close_refused(&server->reserve);
}

/* Out of descriptors, the spare ones go to the connections that wait. Without any, those stay
 * readable, and the loop would spin on them. */
static void on_accept_error(struct evconnlistener *listener, void *context) {
    http_server *server = context;
    log_write(LOG_WARNING, "cannot accept a connection: %s",
              evutil_socket_error_to_string(EVUTIL_SOCKET_ERROR()));
    close_longest_idle(server);
    if (http_reserve_release_spares(&server->reserve)) {
        return;
    }
    if (event_add(server->resume, &(struct timeval){.tv_usec = ACCEPT_PAUSE_US}) == 0) {
        evconnlistener_disable(listener);
    }
}

/* The port is given up at once, so that the next server can have it while this one saves. */
static void on_stop(__attribute__((unused)) evutil_socket_t none,
                    __attribute__((unused)) short what, void *context) {
    http_server *server = context;
    server->is_stopping = true;
    event_del(server->resume);
    evconnlistener_free(server->listener);
    server->listener = NULL;
    for (connection *c = server->connections, *next = NULL; c != NULL; c = next) {
        next = c->next;
        raise_state(c, HTTP_STOPPING);
        settle(c);
    }
    exit_when_idle(server);
}

static void run_loop(void *context) {
    const http_server *server = context;
    event_base_loop(server->base, EVLOOP_NO_EXIT_ON_EMPTY);
}

static error_code start(http_server *server, error_info *err) {
    server->base = evthread_use_pthreads() == 0 ? event_base_new() : NULL;
    if (server->base == NULL) {
        return error_set(err, ERROR_IO, "cannot start the event loop");
    }
    server->stop = event_new(server->base, -1, 0, on_stop, server);
    server->resume = event_new(server->base, -1, 0, on_resume, server);
    server->close_refused = event_new(server->base, -1, 0, on_close_refused, server);
    if (server->stop == NULL || server->resume == NULL || server->close_refused == NULL) {
        return error_memory(err);
    }
    if (!http_reserve_hold_spares(&server->reserve)) {
        return error_set(err, ERROR_IO, "cannot open a socket: %s", strerror(errno));
    }
    int socket_id = -1;
    http_options *options = &server->options;
    TRY(os_socket_listen(options->host, options->port, &socket_id, &options->port, err));
    server->listener =
        evconnlistener_new(server->base, on_accept, server,
                           LEV_OPT_CLOSE_ON_FREE | LEV_OPT_CLOSE_ON_EXEC, 0, socket_id);
    if (server->listener == NULL) {
        os_socket_close(socket_id);
        return error_memory(err);
    }
    evconnlistener_set_error_cb(server->listener, on_accept_error);
    TRY(os_signal_set(OS_SIGNAL_BROKEN_PIPE, OS_SIGNAL_IGNORE, err));
    return os_thread_start(run_loop, server, &server->thread, err);
}

error_code http_server_create(const http_options *options, http_server **out, error_info *err) {
    http_server *server = mem_alloc(1, sizeof *server);
    if (server == NULL) {
        return error_memory(err);
    }
    server->options = *options;
    const error_code code = start(server, err);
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
    for (connection *c = server->connections, *next = NULL; c != NULL; c = next) {
        next = c->next;
        connection_destroy(c);
    }
    if (server->listener != NULL) {
        evconnlistener_free(server->listener);
    }
    http_reserve_close_refused(&server->reserve);
    http_reserve_release_spares(&server->reserve);
    struct event *events[] = {server->stop, server->resume, server->close_refused};
    for (size_t i = 0; i < COUNT_OF(events); i++) {
        if (events[i] != NULL) {
            event_free(events[i]);
        }
    }
    if (server->base != NULL) {
        event_base_free(server->base);
    }
    mem_free(server);
}

uint16_t http_server_port(const http_server *server) {
    return server->options.port;
}
