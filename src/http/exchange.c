/* exchange.c: a handler's side of the HTTP server. It leaves its response in the exchange,
 * and rings the loop. */
#include "http/exchange.h"

#include "http/encoding.h"

enum { STATUS_NO_CONTENT = 204, MAX_HELD_BODY_BYTES = 1 << 30 /* of all connections */ };

void http_exchange_hold(http_exchange *x, size_t n_bytes, http_flaw *flaw) {
    const size_t change = n_bytes - x->n_held_bytes; /* which wraps, to subtract */
    const size_t n_all = atomic_fetch_add(x->n_held_by_all, change) + change;
    if (n_bytes > x->n_held_bytes && n_all > MAX_HELD_BODY_BYTES) {
        http_flaw_set(flaw, 503, "the requests in progress exceed the limit of %d MiB",
                      MAX_HELD_BODY_BYTES >> 20);
    }
    x->n_held_bytes = n_bytes;
}

static void hold_decoding(void *exchange, size_t n_bytes, http_flaw *flaw) {
    http_exchange *x = exchange;
    http_exchange_hold(x, x->message.body.len + n_bytes, flaw);
}

static void decode_body(http_exchange *x, http_encoding encoding, http_body_shrinker *shrink) {
    http_message *m = &x->message;
    strbuf decoded = {0};
    http_decode(encoding, strbuf_str(&m->body), shrink, hold_decoding, x, &decoded, &m->body_flaw);
    strbuf_free(&m->body);
    if (m->body_flaw.status != 0) {
        strbuf_free(&decoded);
    }
    m->body = decoded;
    http_exchange_hold(x, m->body.len, &m->body_flaw);
}

static const http_flaw *refuse_encoding(http_exchange *x) {
    http_message *m = &x->message;
    const str name = http_header(&m->request, "content-encoding");
    http_add_header(x, "Accept-Encoding", STR(HTTP_ENCODINGS));
    http_flaw_set(&m->body_flaw, 415,
                  "the Content-Encoding '%.*s' is not supported; send none, or one of %s",
                  STR_ARG(str_slice(name, 0, size_min(name.len, 40))), HTTP_ENCODINGS);
    return &m->body_flaw;
}

const http_flaw *http_read_body(http_exchange *exchange, http_body_shrinker *shrink) {
    static const http_flaw STOPPING = {503, {"the server is shutting down"}};
    static const http_flaw GONE = {499, {"the client hung up"}};
    const http_encoding encoding = http_encoding_of(&exchange->message.request);
    if (encoding == HTTP_UNKNOWN_ENCODING) {
        return refuse_encoding(exchange);
    }
    http_message *m = &exchange->message;
    m->room.shrink = encoding == HTTP_IDENTITY ? shrink : NULL;
    http_message_check_size(m);
    if (m->body_flaw.status != 0) {
        return &m->body_flaw;
    }
    http_progress *shared = &exchange->shared;
    os_monitor_lock(exchange->monitor);
    shared->wants_body = true;
    os_monitor_unlock(exchange->monitor);
    exchange->ring(exchange->context);

    os_monitor_lock(exchange->monitor);
    while (!shared->has_body && shared->state == HTTP_OPEN) {
        os_monitor_wait(exchange->monitor);
    }
    const http_state state = shared->has_body ? HTTP_OPEN : shared->state;
    os_monitor_unlock(exchange->monitor);
    if (state != HTTP_OPEN) {
        return state == HTTP_GONE ? &GONE : &STOPPING;
    }
    if (encoding != HTTP_IDENTITY && m->body.len > 0 && m->body_flaw.status == 0) {
        decode_body(exchange, encoding, shrink);
    }
    m->request.body = strbuf_str(&m->body);
    return m->body_flaw.status != 0 ? &m->body_flaw : NULL;
}

void http_add_header(http_exchange *exchange, const char *name, str text) {
    os_monitor_lock(exchange->monitor);
    ASSERT(exchange->shared.status == 0);
    strbuf_printf(&exchange->shared.headers, "%s: %.*s\r\n", name, STR_ARG(text));
    os_monitor_unlock(exchange->monitor);
}

void http_begin(http_exchange *exchange, int status, const char *content_type, bool streamed) {
    http_add_header(exchange, "Content-Type", str_from(content_type));
    os_monitor_lock(exchange->monitor);
    exchange->shared.status = status;
    exchange->shared.is_streamed = streamed;
    os_monitor_unlock(exchange->monitor);
    if (streamed) {
        exchange->ring(exchange->context);
    }
}

void http_write(http_exchange *exchange, str bytes) {
    http_progress *shared = &exchange->shared;
    os_monitor_lock(exchange->monitor);
    const bool is_streamed = shared->is_streamed;
    while (is_streamed && shared->state == HTTP_OPEN &&
           shared->unsent.len >= HTTP_MAX_UNSENT_BYTES) {
        os_monitor_wait(exchange->monitor);
    }
    if (shared->state != HTTP_GONE) {
        strbuf_add(&shared->unsent, bytes);
    }
    os_monitor_unlock(exchange->monitor);
    if (is_streamed) {
        exchange->ring(exchange->context);
    }
}

void http_abandon(http_exchange *exchange) {
    os_monitor_lock(exchange->monitor);
    exchange->shared.unsent.failed = true;
    os_monitor_unlock(exchange->monitor);
}

http_state http_state_of(http_exchange *exchange) {
    os_monitor_lock(exchange->monitor);
    const http_state state = exchange->shared.state;
    os_monitor_unlock(exchange->monitor);
    return state;
}

void http_wait(http_exchange *exchange, uint64_t deadline_ns) {
    http_progress *shared = &exchange->shared;
    os_monitor_lock(exchange->monitor);
    while (!shared->is_woken && shared->state == HTTP_OPEN && os_now_ns() < deadline_ns) {
        os_monitor_wait_until(exchange->monitor, deadline_ns);
    }
    shared->is_woken = false;
    os_monitor_unlock(exchange->monitor);
}

void http_wake(void *exchange) {
    http_exchange *x = exchange;
    os_monitor_lock(x->monitor);
    x->shared.is_woken = true;
    os_monitor_wake_all(x->monitor);
    os_monitor_unlock(x->monitor);
}

static const char *reason_of(int status) {
    static const struct {
        int status;
        const char *text;
    } REASONS[] = {
        {200, "OK"},
        {204, "No Content"},
        {308, "Permanent Redirect"},
        {400, "Bad Request"},
        {401, "Unauthorized"},
        {403, "Forbidden"},
        {404, "Not Found"},
        {405, "Method Not Allowed"},
        {408, "Request Timeout"},
        {413, "Content Too Large"},
        {415, "Unsupported Media Type"},
        {431, "Request Header Fields Too Large"},
        {500, "Internal Server Error"},
        {503, "Service Unavailable"},
    };
    for (size_t i = 0; i < COUNT_OF(REASONS); i++) {
        if (REASONS[i].status == status) {
            return REASONS[i].text;
        }
    }
    return "Error";
}

void http_exchange_write_head(const http_exchange *x, bool keeps_alive, strbuf *out) {
    const http_progress *shared = &x->shared;
    strbuf_printf(out, "HTTP/1.1 %d %s\r\n", shared->status, reason_of(shared->status));
    strbuf_add(out, strbuf_str(&shared->headers));
    strbuf_printf(
        out, "Cache-Control: no-cache\r\nX-Content-Type-Options: nosniff\r\nConnection: %s\r\n",
        keeps_alive ? "keep-alive" : "close");
    if (shared->is_streamed) {
        strbuf_add(out, STR("X-Accel-Buffering: no\r\n")); /* for proxies */
        strbuf_add(out, x->message.is_old ? STR("") : STR("Transfer-Encoding: chunked\r\n"));
    } else if (shared->status != STATUS_NO_CONTENT) {
        strbuf_printf(out, "Content-Length: %zu\r\n", shared->unsent.len);
    }
    strbuf_add(out, STR("\r\n"));
}
