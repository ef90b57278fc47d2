/* server.c: what happens around every handler: admission, parsing, errors and the log. A request's
 * body is read only once all that its head can tell has been checked. */
#include "server/server.h"

#include <stdatomic.h>

#include "base/json.h"
#include "base/log.h"
#include "base/mem.h"
#include "base/os.h"
#include "server/access.h"
#include "server/keys.h"
#include "server/monitor/request_log.h"
#include "server/page.h"

enum { SPARE_CONNECTIONS = 256, MAX_QUEUE = 1 << 20 };

struct server {
    server_options options;
    arena *mem;
    keys *keys;
    access_rules *access;
    journal *journal;
    str prefix; /* with a slash at its start and none at its end; or empty */
    http_server *http;
    _Atomic(const served_model *) served;
    dormancy *dormancy; /* or NULL; set before `served` */
    atomic_size_t n_generating;
    _Atomic uint64_t n_numbered;
};

/* A request on its way through this file. */
typedef struct {
    server *srv;
    const route *route;   /* or NULL */
    http_request request; /* its path is without the prefix */
    const http_request *original;
    call c;
    bool lacks_key;
    bool is_counted;
    bool has_entered; /* the server's dormancy */
} visit;

static error_code refuse(visit *v, fault_kind fault) {
    v->c.fault = fault;
    if (fault == FAULT_NO_KEY) {
        http_add_header(v->c.exchange, "WWW-Authenticate", STR("Bearer"));
    }
    return ERROR_INPUT;
}

static error_code refuse_flaw(visit *v, const http_flaw *flaw, error_info *err) {
    *err = flaw->why;
    switch (flaw->status) {
    case 408:
        return refuse(v, FAULT_TIMEOUT);
    case 413:
        return refuse(v, FAULT_BODY_SIZE);
    case 431:
        return refuse(v, FAULT_HEAD_SIZE);
    case 499:
        return refuse(v, FAULT_HUNG_UP);
    case 503:
        return refuse(v, FAULT_UNAVAILABLE);
    default:
        return refuse(v, FAULT_INVALID);
    }
}

static bool has_flag(const visit *v, unsigned flag) {
    return v->route != NULL && (v->route->flags & flag) != 0;
}

static void find_route(visit *v) {
    const server *srv = v->srv;
    if (str_starts_with(str_from(v->original->path), srv->prefix)) {
        v->request.path += srv->prefix.len;
        v->route = srv->options.has_page ? page_find_route(v->request.path) : NULL;
        v->route = v->route != NULL ? v->route : routes_find(v->request.path);
    }
    v->c.shape = v->route != NULL ? v->route->shape : SHAPE_LLAMA;
}

static void identify(visit *v) {
    const server *srv = v->srv;
    const bool has_keys = keys_count(srv->keys) > 0;
    const size_t key = has_keys ? keys_find(srv->keys, &v->request) : KEYS_NONE;
    const bool has_scope = key != KEYS_NONE && !srv->options.shares_cache;
    const bool is_isolated = has_scope && keys_are_several(srv->keys);
    v->lacks_key = has_keys && key == KEYS_NONE;
    v->c.who = (caller){.scope = has_scope ? keys_scope(srv->keys, key) : 0,
                        .owner = is_isolated ? key : JOURNAL_ALL,
                        .is_isolated = is_isolated,
                        .has_all_metrics = !is_isolated || srv->options.shares_metrics};
}

static error_code join_queue(visit *v, error_info *err) {
    server *srv = v->srv;
    const size_t n_places =
        srv->options.max_queue + ls_engine_describe(v->c.served->engine)->max_parallel;
    for (size_t count = atomic_load(&srv->n_generating); count < n_places;) {
        if (atomic_compare_exchange_weak(&srv->n_generating, &count, count + 1)) {
            v->is_counted = true;
            return ERROR_NONE;
        }
    }
    error_format(err, "the queue has reached its limit of %zu waiting requests (--max-queue)",
                 srv->options.max_queue);
    return refuse(v, FAULT_UNAVAILABLE);
}

static bool needs_model(const visit *v) {
    return strcmp(v->route->method, "POST") == 0 || has_flag(v, ROUTE_SLOTS);
}

static error_code enter(visit *v, error_info *err) {
    if (v->c.served == NULL || v->srv->dormancy == NULL) {
        return ERROR_NONE;
    }
    v->has_entered = dormancy_enter(v->srv->dormancy, needs_model(v), err) == ERROR_NONE;
    return v->has_entered ? ERROR_NONE : refuse(v, FAULT_UNAVAILABLE);
}

static error_code admit(visit *v, error_info *err) {
    const route *r = v->route;
    if (v->lacks_key && !has_flag(v, ROUTE_PUBLIC)) {
        keys_explain_refusal(&v->request, err);
        return refuse(v, FAULT_NO_KEY);
    }
    if (v->c.served == NULL && !has_flag(v, ROUTE_PAGE)) {
        v->c.fault = FAULT_UNAVAILABLE;
        return error_set(err, ERROR_IO, "Loading model");
    }
    if (r == NULL) {
        return error_set(err, ERROR_NOT_FOUND, "there is no route %.200s", v->original->path);
    }
    const char *method = strcmp(v->request.method, "HEAD") == 0 ? "GET" : v->request.method;
    if (strcmp(method, r->method) != 0) {
        v->c.fault = FAULT_METHOD;
        http_add_header(v->c.exchange, "Allow", str_from(r->method));
        return error_set(err, ERROR_INPUT, "%s takes %s, not %.20s", r->path, r->method, method);
    }
    if (has_flag(v, ROUTE_SLOTS) && !v->srv->options.has_slots) {
        return error_set(err, ERROR_UNSUPPORTED, "%s is turned off (--no-slots)", r->path);
    }
    TRY(enter(v, err));
    if (needs_model(v) && call_check_model(&v->c, err) != ERROR_NONE) {
        return refuse(v, FAULT_UNAVAILABLE);
    }
    return has_flag(v, ROUTE_GENERATES) ? join_queue(v, err) : ERROR_NONE;
}

static error_code read_body(visit *v, error_info *err) {
    call *c = &v->c;
    const http_flaw *flaw = http_read_body(c->exchange);
    if (flaw != NULL) {
        return refuse_flaw(v, flaw, err);
    }
    v->request.body = v->original->body;
    if (v->request.body.len == 0 && has_flag(v, ROUTE_BODY_OPTIONAL)) {
        return ERROR_NONE;
    }
    const error_code code = json_parse(c->mem, v->request.body, &c->body, err);
    if (code != ERROR_NONE) {
        return code == ERROR_MEMORY ? code : error_wrap(err, code, "the body is not valid JSON");
    }
    if (c->body.kind != VALUE_DICT) {
        return error_set(err, ERROR_INPUT, "the body must be a JSON object, not %s",
                         value_kind_name(c->body));
    }
    return ERROR_NONE;
}

static error_code send_empty(call *c, int status) {
    c->status = status;
    http_begin(c->exchange, status, "text/plain", false);
    return ERROR_NONE;
}

static error_code dispatch(visit *v, error_info *err) {
    call *c = &v->c;
    const server *srv = v->srv;
    if (v->request.flaw.status != 0) {
        return refuse_flaw(v, &v->request.flaw, err);
    }
    const bool lacks_slash = srv->prefix.len > 0 && str_is(srv->prefix, v->original->path);
    if (access_check_site(srv->access, &v->request, c->exchange,
                          lacks_slash || has_flag(v, ROUTE_PAGE), err) != ERROR_NONE) {
        return refuse(v, FAULT_FORBIDDEN);
    }
    if (strcmp(v->request.method, "OPTIONS") == 0) {
        return send_empty(c, 204);
    }
    if (lacks_slash) { /* from which the page's relative addresses would lead astray */
        http_add_header(c->exchange, "Location", (str){srv->prefix.ptr, srv->prefix.len + 1});
        return send_empty(c, 308);
    }
    TRY(admit(v, err));
    if (c->mem == NULL) {
        return error_memory(err);
    }
    arena_set_limit(c->mem, CALL_MAX_MEMORY_BYTES);
    if (strcmp(v->route->method, "POST") == 0) {
        TRY(read_body(v, err));
    }
    return v->route->handle(c, err);
}

/* `cause` is NULL after a success. */
static void record(const visit *v, const char *cause) {
    const call *c = &v->c;
    const uint64_t end_ns = os_now_ns();
    const bool is_polled = has_flag(v, ROUTE_POLLED);
    journal_entry entry = {.generates = c->number > 0,
                           .is_listed = c->number > 0 || (cause != NULL && !is_polled),
                           .status = cause != NULL ? call_fault_status(c) : c->status,
                           .end_ns = end_ns,
                           .duration_ns = end_ns - c->begin_ns,
                           .usage = c->usage};
    call_log_describe(c, cause, &entry);
    journal_add(c->journal, c->who.owner, &entry);
    call_log_end(c, is_polled && cause == NULL ? LOG_DEBUG : LOG_INFO, cause, &entry);
}

static void handle(void *context, const http_request *request, http_exchange *exchange) {
    server *srv = context;
    const uint64_t begin_ns = os_now_ns();
    visit v = {.srv = srv, .request = *request, .original = request};
    v.c = (call){.served = atomic_load(&srv->served),
                 .journal = srv->journal,
                 .request = &v.request,
                 .whole_path = request->path,
                 .begin_ns = begin_ns,
                 .last_progress_ns = begin_ns,
                 .exchange = exchange,
                 .mem = arena_create()};
    find_route(&v);
    identify(&v);
    if (has_flag(&v, ROUTE_GENERATES) && strcmp(request->method, "POST") == 0) {
        v.c.number = atomic_fetch_add(&srv->n_numbered, 1) + 1;
    }
    error_info err;
    const error_code code = dispatch(&v, &err);
    if (v.is_counted) {
        atomic_fetch_sub(&srv->n_generating, 1);
    }
    if (code != ERROR_NONE) {
        call_settle_fault(&v.c, code, &err);
        call_send_error(&v.c, code, &err);
    }
    if (v.has_entered) {
        dormancy_leave(srv->dormancy, needs_model(&v));
    }
    record(&v, code != ERROR_NONE ? err.message : NULL);
    strbuf_free(&v.c.summary);
    arena_destroy(v.c.mem);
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

/* A slash follows the prefix's bytes. */
static error_code read_prefix(server *srv, error_info *err) {
    str given = str_from(srv->options.api_prefix != NULL ? srv->options.api_prefix : "");
    str_strip_prefix(&given, "/");
    str_strip_suffix(&given, "/");
    const char *text = arena_printf(srv->mem, "/%.*s/", STR_ARG(given));
    srv->prefix = (str){text, given.len > 0 ? given.len + 1 : 0};
    return text != NULL ? ERROR_NONE : error_memory(err);
}

static error_code start(server *srv, error_info *err) {
    server_options *options = &srv->options;
    options->max_queue = size_min(options->max_queue, MAX_QUEUE);
    srv->mem = arena_create();
    TRY(srv->mem != NULL ? keys_create(srv->mem, options, &srv->keys, err) : error_memory(err));
    srv->journal = journal_create(keys_count(srv->keys));
    if (srv->journal == NULL) {
        return error_memory(err);
    }
    TRY(read_prefix(srv, err));
    TRY(access_create(srv->mem, options, &srv->access, err));
    const http_options http = {.host = options->host,
                               .port = options->port,
                               .max_connections = options->max_queue + SPARE_CONNECTIONS,
                               .timeout_seconds = options->timeout_seconds,
                               .handler = handle,
                               .context = srv};
    return http_server_create(&http, &srv->http, err);
}

error_code server_create(const server_options *options, server **out, error_info *err) {
    server *srv = mem_alloc(1, sizeof *srv);
    if (srv == NULL) {
        return error_memory(err);
    }
    srv->options = *options;
    const error_code code = start(srv, err);
    if (code != ERROR_NONE) {
        server_destroy(srv);
        return code;
    }
    *out = srv;
    return ERROR_NONE;
}

void server_destroy(server *srv) {
    if (srv != NULL) {
        http_server_destroy(srv->http);
        dormancy_destroy(srv->dormancy);
        journal_destroy(srv->journal);
        arena_destroy(srv->mem);
        mem_free(srv);
    }
}

uint16_t server_port(const server *srv) {
    return http_server_port(srv->http);
}

error_code server_allow_sleep(server *srv, const dormancy_plan *plan, error_info *err) {
    return dormancy_create(plan, &srv->dormancy, err);
}

void server_set_model(server *srv, const served_model *served) {
    atomic_store(&srv->served, served);
}
