/* server.c: what happens around every handler: admission, parsing, errors and the log. A request's
 * body is read only once all that its head can tell has been checked. */
#include "server/server.h"

#include <inttypes.h>
#include <stdatomic.h>

#include "base/json.h"
#include "base/log.h"
#include "base/mem.h"
#include "base/os.h"
#include "server/access.h"
#include "server/keys.h"
#include "server/monitor/request_log.h"
#include "server/old_images.h"
#include "server/page.h"

enum { SPARE_CONNECTIONS = 256, MAX_QUEUE = 1 << 20 };

struct server {
    server_options options;
    arena *mem;
    keys *keys;
    access_rules *access;
    request_stats *stats;
    response_stores *responses;
    str prefix; /* with a slash at its start and none at its end; or empty */
    const char *media_marker;
    http_server *http;
    _Atomic(const served_model *) served;
    idle_unload *idle; /* or NULL; set before `served` */
    atomic_size_t n_generating;
    _Atomic uint64_t n_numbered;
};

/* A request on its way through this file. */
typedef struct {
    server *srv;
    const route *route; /* or NULL */
    http_request http;  /* its path is without the prefix */
    const http_request *original;
    api_request req;
    bool lacks_key;
    bool is_counted;
    bool has_entered; /* the server's idle_unload */
} admission;

static error_code refuse(admission *adm, fault_kind fault) {
    adm->req.fault = fault;
    if (fault == FAULT_NO_KEY) {
        http_add_header(adm->req.exchange, "WWW-Authenticate", STR("Bearer"));
    }
    return ERROR_INPUT;
}

static error_code refuse_flaw(admission *adm, const http_flaw *flaw, error_info *err) {
    *err = flaw->why;
    switch (flaw->status) {
    case 408:
        return refuse(adm, FAULT_TIMEOUT);
    case 413:
        return refuse(adm, FAULT_BODY_SIZE);
    case 415:
        return refuse(adm, FAULT_ENCODING);
    case 431:
        return refuse(adm, FAULT_HEAD_SIZE);
    case 499:
        return refuse(adm, FAULT_HUNG_UP);
    case 503:
        return refuse(adm, FAULT_UNAVAILABLE);
    default:
        return refuse(adm, FAULT_INVALID);
    }
}

static bool has_flag(const admission *adm, unsigned flag) {
    return adm->route != NULL && (adm->route->flags & flag) != 0;
}

static void find_route(admission *adm) {
    const server *srv = adm->srv;
    if (str_starts_with(str_from(adm->original->path), srv->prefix)) {
        adm->http.path += srv->prefix.len;
        adm->route = srv->options.has_page ? page_find_route(adm->http.path) : NULL;
        adm->route =
            adm->route != NULL ? adm->route : routes_find(adm->http.method, adm->http.path);
    }
    adm->req.protocol = adm->route != NULL ? adm->route->protocol : ROUTES_DEFAULT_PROTOCOL;
}

static void identify(admission *adm) {
    const server *srv = adm->srv;
    const bool has_keys = keys_count(srv->keys) > 0;
    const size_t key = has_keys ? keys_find(srv->keys, &adm->http) : KEYS_NONE;
    const bool has_scope = key != KEYS_NONE && !srv->options.shares_cache;
    const bool is_isolated = has_scope && keys_are_several(srv->keys);
    adm->lacks_key = has_keys && key == KEYS_NONE;
    adm->req.responses =
        adm->lacks_key ? NULL : response_stores_at(srv->responses, has_keys ? key : 0);
    adm->req.who = (requester){.scope = has_scope ? keys_scope(srv->keys, key) : 0,
                               .owner = is_isolated ? key : REQUEST_STATS_ALL,
                               .is_isolated = is_isolated,
                               .has_all_metrics = !is_isolated || srv->options.shares_metrics};
}

static error_code join_queue(admission *adm, error_info *err) {
    server *srv = adm->srv;
    const size_t n_places =
        srv->options.max_queue + ls_engine_describe(adm->req.served->engine)->max_parallel;
    for (size_t count = atomic_load(&srv->n_generating); count < n_places;) {
        if (atomic_compare_exchange_weak(&srv->n_generating, &count, count + 1)) {
            adm->is_counted = true;
            return ERROR_NONE;
        }
    }
    error_format(err, "the queue has reached its limit of %zu waiting requests (--max-queue)",
                 srv->options.max_queue);
    return refuse(adm, FAULT_UNAVAILABLE);
}

static bool needs_model(const admission *adm) {
    return strcmp(adm->route->method, "POST") == 0 || has_flag(adm, ROUTE_SLOTS);
}

static error_code enter(admission *adm, error_info *err) {
    if (adm->req.served == NULL || adm->srv->idle == NULL) {
        return ERROR_NONE;
    }
    adm->has_entered = idle_unload_enter(adm->srv->idle, needs_model(adm), err) == ERROR_NONE;
    return adm->has_entered ? ERROR_NONE : refuse(adm, FAULT_UNAVAILABLE);
}

static error_code admit(admission *adm, error_info *err) {
    const route *r = adm->route;
    if (adm->lacks_key && !has_flag(adm, ROUTE_PUBLIC)) {
        keys_explain_refusal(&adm->http, err);
        return refuse(adm, FAULT_NO_KEY);
    }
    if (adm->req.served == NULL && !has_flag(adm, ROUTE_PAGE)) {
        adm->req.fault = FAULT_UNAVAILABLE;
        return error_set(err, ERROR_IO, "Loading model");
    }
    if (r == NULL) {
        return error_set(err, ERROR_NOT_FOUND, "there is no route %.200s", adm->original->path);
    }
    const char *method = strcmp(adm->http.method, "HEAD") == 0 ? "GET" : adm->http.method;
    if (strcmp(method, r->method) != 0) {
        adm->req.fault = FAULT_METHOD;
        http_add_header(adm->req.exchange, "Allow", str_from(r->method));
        return error_set(err, ERROR_INPUT, "%s takes %s, not %.20s", r->path, r->method, method);
    }
    if (has_flag(adm, ROUTE_SLOTS) && !adm->srv->options.has_slots) {
        return error_set(err, ERROR_UNSUPPORTED, "%s is turned off (--no-slots)", r->path);
    }
    TRY(enter(adm, err));
    if (needs_model(adm) && api_request_check_model(&adm->req, err) != ERROR_NONE) {
        return refuse(adm, FAULT_UNAVAILABLE);
    }
    return has_flag(adm, ROUTE_GENERATES) ? join_queue(adm, err) : ERROR_NONE;
}

static error_code read_body(admission *adm, error_info *err) {
    api_request *req = &adm->req;
    const http_flaw *flaw =
        http_read_body(req->exchange, has_flag(adm, ROUTE_CHAT) ? old_images_cut_body : NULL);
    if (flaw != NULL) {
        return refuse_flaw(adm, flaw, err);
    }
    adm->http.body = adm->original->body;
    if (adm->http.body.len == 0 && has_flag(adm, ROUTE_BODY_OPTIONAL)) {
        return ERROR_NONE;
    }
    const error_code code = json_parse(req->mem, adm->http.body, &req->body, err);
    if (code != ERROR_NONE) {
        return code == ERROR_MEMORY ? code : error_wrap(err, code, "the body is not valid JSON");
    }
    if (req->body.kind != VALUE_DICT) {
        return error_set(err, ERROR_INPUT, "the body must be a JSON object, not %s",
                         value_kind_name(req->body));
    }
    return ERROR_NONE;
}

static error_code send_empty(api_request *req, int status) {
    req->status = status;
    http_begin(req->exchange, status, "text/plain", false);
    return ERROR_NONE;
}

static error_code dispatch(admission *adm, error_info *err) {
    api_request *req = &adm->req;
    const server *srv = adm->srv;
    if (adm->http.flaw.status != 0) {
        return refuse_flaw(adm, &adm->http.flaw, err);
    }
    const bool lacks_slash = srv->prefix.len > 0 && str_is(srv->prefix, adm->original->path);
    if (access_check_site(srv->access, &adm->http, req->exchange,
                          lacks_slash || has_flag(adm, ROUTE_PAGE), err) != ERROR_NONE) {
        return refuse(adm, FAULT_FORBIDDEN);
    }
    if (strcmp(adm->http.method, "OPTIONS") == 0) {
        return send_empty(req, 204);
    }
    if (lacks_slash) { /* from which the page's relative addresses would lead astray */
        http_add_header(req->exchange, "Location", (str){srv->prefix.ptr, srv->prefix.len + 1});
        return send_empty(req, 308);
    }
    TRY(admit(adm, err));
    if (req->mem == NULL) {
        return error_memory(err);
    }
    arena_set_limit(req->mem, API_MAX_MEMORY_BYTES);
    if (strcmp(adm->route->method, "POST") == 0) {
        TRY(read_body(adm, err));
    }
    return adm->route->handle(req, err);
}

/* `cause` is NULL after a success. */
static void record(const admission *adm, const char *cause) {
    const api_request *req = &adm->req;
    const uint64_t end_ns = os_now_ns();
    const bool is_polled = has_flag(adm, ROUTE_POLLED);
    request_stats_entry entry = {.generates = req->number > 0,
                                 .is_listed = req->number > 0 || (cause != NULL && !is_polled),
                                 .status = cause != NULL ? fault_status(req->fault) : req->status,
                                 .end_ns = end_ns,
                                 .duration_ns = end_ns - req->begin_ns,
                                 .usage = req->usage};
    request_log_describe(req, cause, &entry);
    request_stats_add(req->stats, req->who.owner, &entry);
    request_log_end(req, is_polled && cause == NULL ? LOG_DEBUG : LOG_INFO, cause, &entry);
}

static void handle(void *context, const http_request *request, http_exchange *exchange) {
    server *srv = context;
    const uint64_t begin_ns = os_now_ns();
    admission adm = {.srv = srv, .http = *request, .original = request};
    adm.req = (api_request){.served = atomic_load(&srv->served),
                            .stats = srv->stats,
                            .media_marker = srv->media_marker,
                            .http = &adm.http,
                            .whole_path = request->path,
                            .begin_ns = begin_ns,
                            .last_progress_ns = begin_ns,
                            .exchange = exchange,
                            .mem = arena_create()};
    find_route(&adm);
    identify(&adm);
    if (has_flag(&adm, ROUTE_GENERATES) && strcmp(request->method, "POST") == 0) {
        adm.req.number = atomic_fetch_add(&srv->n_numbered, 1) + 1;
    }
    error_info err;
    const error_code code = dispatch(&adm, &err);
    if (adm.is_counted) {
        atomic_fetch_sub(&srv->n_generating, 1);
    }
    if (code != ERROR_NONE) {
        api_request_settle_fault(&adm.req, code, &err);
        api_request_send_error(&adm.req, &err);
    }
    api_request_release_images(&adm.req);
    if (adm.has_entered) {
        idle_unload_leave(srv->idle, needs_model(&adm));
    }
    const char *cause = adm.req.log_cause != NULL ? adm.req.log_cause : err.message;
    record(&adm, code != ERROR_NONE ? cause : NULL);
    strbuf_free(&adm.req.summary);
    arena_destroy(adm.req.mem);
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
    srv->stats = request_stats_create(keys_count(srv->keys));
    srv->responses = response_stores_create(keys_count(srv->keys));
    srv->media_marker = arena_printf(srv->mem, "<__media_%016" PRIx64 "__>", os_random_seed());
    if (srv->stats == NULL || srv->responses == NULL || srv->media_marker == NULL) {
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
        idle_unload_destroy(srv->idle);
        request_stats_destroy(srv->stats);
        response_stores_destroy(srv->responses);
        arena_destroy(srv->mem);
        mem_free(srv);
    }
}

uint16_t server_port(const server *srv) {
    return http_server_port(srv->http);
}

error_code server_allow_sleep(server *srv, const idle_unload_options *options, error_info *err) {
    return idle_unload_create(options, &srv->idle, err);
}

void server_set_model(server *srv, const served_model *served) {
    atomic_store(&srv->served, served);
}
