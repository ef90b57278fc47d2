/* access.c: the checks of sites. They rest on headers that a browser always
 * sends and a page's script cannot remove; programs send none of them, and pass. */
#include "server/access.h"

#include "base/log.h"
#include "server/api_request.h"

enum { MAX_QUOTED_BYTES = 100 };

struct access_rules {
    server_options options;
    bool has_keys;
};

static str text_of(const char *text) {
    return str_from(text != NULL ? text : "");
}

static str shortened(str text) {
    return str_slice(text, 0, size_min(text.len, MAX_QUOTED_BYTES));
}

static bool is_listed(const char *list, str wanted) {
    str rest = text_of(list);
    for (str item; http_next_item(&rest, ',', &item);) {
        str_strip_suffix(&item, "/");
        if (str_is(item, "*") || http_same_text(item, wanted)) {
            return true;
        }
    }
    return false;
}

static str without_port(str host) {
    const size_t from = str_starts_with(host, STR("[")) ? str_find(host, STR("]"), 0) : 0;
    return str_slice(host, 0,
                     size_min(str_find(host, STR(":"), size_min(from, host.len)), host.len));
}

static bool is_ipv4(str name) {
    for (size_t i = 0; i < name.len; i++) {
        if (name.ptr[i] != '.' && (name.ptr[i] < '0' || name.ptr[i] > '9')) {
            return false;
        }
    }
    return true;
}

/* Whether no stranger can make this name lead here: an address, or a name outside public DNS. */
static bool is_own_name(const access_rules *a, str name) {
    static const char *const PRIVATE[] = {".localhost", ".local", ".internal", ".home.arpa",
                                          ".lan"};
    for (size_t i = 0; i < COUNT_OF(PRIVATE); i++) {
        if (str_ends_with(name, str_from(PRIVATE[i]))) {
            return true;
        }
    }
    return str_find(name, STR("."), 0) == SIZE_MAX || str_starts_with(name, STR("[")) ||
           is_ipv4(name) || is_listed(a->options.host, name) ||
           is_listed(a->options.allowed_hosts, name);
}

/* A site that has pointed its own name at this server reaches it as the same origin. It must do so
 * over plain HTTP, where browsers leave out Sec-Fetch-Mode, and it cannot know a key. */
static bool may_be_rebound(const access_rules *a, const http_request *request, str name) {
    const str origin = http_header(request, "origin");
    const bool is_browser = origin.ptr != NULL ||
                            http_header(request, "accept-language").ptr != NULL ||
                            str_starts_with(http_header(request, "user-agent"), STR("Mozilla/"));
    const bool is_secure = str_starts_with(origin, STR("https://")) ||
                           http_header(request, "sec-fetch-mode").ptr != NULL;
    return is_browser && !is_secure && !a->has_keys && !is_own_name(a, name);
}

/* Proxies rewrite Host, or drop its port. Another site cannot add X-Forwarded-Host without asking
 * first, and its question is refused. */
static bool is_same_origin(const http_request *request, str origin) {
    const str site = http_header(request, "sec-fetch-site");
    if (site.ptr != NULL) {
        return str_is(site, "same-origin");
    }
    if (!str_strip_prefix(&origin, "http://") && !str_strip_prefix(&origin, "https://")) {
        return false;
    }
    const str hosts[] = {http_header(request, "host"), http_header(request, "x-forwarded-host")};
    for (size_t i = 0; i < COUNT_OF(hosts); i++) {
        if (http_same_text(hosts[i], origin) || http_same_text(hosts[i], without_port(origin))) {
            return true;
        }
    }
    return false;
}

/* Programs that are built on a browser: the user installed them, and no site has such an origin. */
static bool is_application(str origin) {
    static const char *const SCHEMES[] = {"app://", "tauri://", "vscode-file://",
                                          "vscode-webview://"};
    for (size_t i = 0; i < COUNT_OF(SCHEMES); i++) {
        if (str_starts_with(origin, str_from(SCHEMES[i]))) {
            return true;
        }
    }
    return false;
}

static void allow_origin(const access_rules *a, const http_request *request,
                         http_exchange *exchange, str origin) {
    const server_options *options = &a->options;
    http_add_header(exchange, "Access-Control-Allow-Origin", origin);
    http_add_header(exchange, "Vary", STR("Origin"));
    if (options->cors_credentials) {
        http_add_header(exchange, "Access-Control-Allow-Credentials", STR("true"));
    }
    if (strcmp(request->method, "OPTIONS") != 0) {
        http_add_header(exchange, "Access-Control-Expose-Headers",
                        STR(API_DROPPED_HEADER ", Retry-After"));
        return;
    }
    /* To a browser, "*" does not cover Authorization. */
    const bool takes_any = options->cors_headers == NULL || strcmp(options->cors_headers, "*") == 0;
    const str headers = takes_any ? http_header(request, "access-control-request-headers")
                                  : str_from(options->cors_headers);
    if (headers.len > 0) {
        http_add_header(exchange, "Access-Control-Allow-Headers", headers);
    }
    http_add_header(
        exchange, "Access-Control-Allow-Methods",
        str_from(options->cors_methods != NULL ? options->cors_methods : "GET, POST, DELETE"));
    http_add_header(exchange, "Access-Control-Allow-Private-Network", STR("true"));
    http_add_header(exchange, "Access-Control-Max-Age", STR("600"));
}

error_code access_check_site(const access_rules *a, const http_request *request,
                             http_exchange *exchange, bool is_page, error_info *err) {
    const str origin = http_header(request, "origin");
    if (origin.len > 0 && (is_listed(a->options.cors_origins, origin) || is_application(origin))) {
        allow_origin(a, request, exchange, origin);
        return ERROR_NONE;
    }
    const str name = without_port(http_header(request, "host"));
    if (may_be_rebound(a, request, name)) {
        return error_set(err, ERROR_INPUT,
                         "a browser may not call this server by the name '%.*s'. If that name is "
                         "yours, add it to --allowed-hosts, or set --api-key",
                         STR_ARG(shortened(name)));
    }
    if (origin.ptr != NULL && !is_same_origin(request, origin)) {
        return error_set(
            err, ERROR_INPUT,
            "a page of '%.*s' may not call this server. If you trust that site, add it "
            "to --cors-origins",
            STR_ARG(shortened(origin)));
    }
    /* An image or a script of another site, which sends no Origin. */
    const str site = http_header(request, "sec-fetch-site");
    if (!is_page && (str_is(site, "cross-site") || str_is(site, "same-site"))) {
        return error_set(err, ERROR_INPUT, "a page of another site may not load this address");
    }
    return ERROR_NONE;
}

static bool is_loopback(str host) {
    return (is_ipv4(host) && str_starts_with(host, STR("127."))) || str_is(host, "::1") ||
           str_is(host, "localhost");
}

error_code access_create(arena *mem, const server_options *options, access_rules **out,
                         error_info *err) {
    access_rules *a = arena_alloc(mem, 1, sizeof *a);
    if (a == NULL) {
        return error_memory(err);
    }
    a->options = *options;
    a->has_keys = options->api_keys != NULL || options->api_key_files != NULL;
    if (!a->has_keys && !is_loopback(text_of(options->host))) {
        log_write(LOG_WARNING, "anyone who can reach %s can use this server: there is no --api-key",
                  options->host);
    }
    if (!a->has_keys && is_listed(options->cors_origins, STR("*"))) {
        log_write(LOG_WARNING, "any site that you visit can use this server: --cors-origins is * "
                               "and there is no --api-key");
    }
    *out = a;
    return ERROR_NONE;
}
