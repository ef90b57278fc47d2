/* server.c: what happens around every handler: parsing, errors and the log. */
#include "server/server.h"

#include <stdatomic.h>

#include "base/json.h"
#include "base/log.h"
#include "base/mem.h"
#include "base/os.h"
#include "server/routes.h"

#define MAX_REQUEST_MEMORY_BYTES ((size_t)2 << 30)

struct server {
    http_server *http;
    _Atomic(const served_model *) served;
};

static error_code parse_body(call *c, str text, error_info *err) {
    const error_code code = json_parse(c->mem, text, &c->body, err);
    if (code != ERROR_NONE) {
        return error_wrap(err, code, "the body is not valid JSON");
    }
    if (c->body.kind != VALUE_DICT) {
        return error_set(err, ERROR_INPUT, "the body must be a JSON object, not %s",
                         value_kind_name(c->body));
    }
    return ERROR_NONE;
}

static error_code dispatch(call *c, const route *r, const http_request *request, error_info *err) {
    if (c->served == NULL) {
        c->fault = FAULT_UNAVAILABLE;
        return error_set(err, ERROR_IO, "Loading model");
    }
    if (r == NULL) {
        return error_set(err, ERROR_NOT_FOUND, "there is no route %.200s", request->path);
    }
    const char *method = strcmp(request->method, "HEAD") == 0 ? "GET" : request->method;
    if (strcmp(method, r->method) != 0) {
        c->fault = FAULT_METHOD;
        return error_set(err, ERROR_INPUT, "%s takes %s, not %s", r->path, r->method, method);
    }
    if (c->mem == NULL) {
        return error_memory(err);
    }
    arena_set_limit(c->mem, MAX_REQUEST_MEMORY_BYTES);
    if (strcmp(method, "POST") == 0 &&
        (request->body.len > 0 || !(r->flags & ROUTE_BODY_OPTIONAL))) {
        TRY(parse_body(c, request->body, err));
    }
    return r->handle(c, err);
}

/* The path is the client's text, which must not steer a terminal. */
static void log_call(const call *c, const http_request *request, uint64_t elapsed_ns) {
    char path[80] = {0};
    for (size_t i = 0; i + 1 < sizeof path && request->path[i] != '\0'; i++) {
        const char letter = request->path[i];
        path[i] = letter >= ' ' && letter <= '~' ? letter : '?';
    }
    log_write(LOG_INFO, "%s %s %d in %.3f s%.*s", request->method, path, c->status,
              (double)elapsed_ns * 1e-9, STR_ARG(strbuf_str(&c->summary)));
}

static void handle(void *context, const http_request *request, http_exchange *exchange) {
    server *srv = context;
    const uint64_t begin_ns = os_now_ns();
    const route *r = routes_find(request->path);
    call c = {.served = atomic_load(&srv->served),
              .shape = r != NULL ? r->shape : SHAPE_LLAMA,
              .request = request,
              .exchange = exchange,
              .mem = arena_create()};
    error_info err;
    const error_code code = dispatch(&c, r, request, &err);
    if (code != ERROR_NONE) {
        call_send_error(&c, code, &err);
    }
    log_call(&c, request, os_now_ns() - begin_ns);
    strbuf_free(&c.summary);
    arena_destroy(c.mem);
}

void server_options_init(server_options *options) {
    *options = (server_options){.host = "127.0.0.1",
                                .port = 8080,
                                .cors_credentials = true,
                                .has_page = true,
                                .has_slots = true,
                                .timeout_seconds = 600,
                                .max_queue = 256};
}

error_code server_create(const server_options *options, server **out, error_info *err) {
    server *srv = mem_alloc(1, sizeof *srv);
    if (srv == NULL) {
        return error_memory(err);
    }
    const error_code code =
        http_server_create(options->host, options->port, handle, srv, &srv->http, err);
    if (code != ERROR_NONE) {
        mem_free(srv);
        return code;
    }
    *out = srv;
    return ERROR_NONE;
}

void server_destroy(server *srv) {
    if (srv != NULL) {
        http_server_destroy(srv->http);
        mem_free(srv);
    }
}

uint16_t server_port(const server *srv) {
    return http_server_port(srv->http);
}

void server_set_model(server *srv, const served_model *served) {
    atomic_store(&srv->served, served);
}
