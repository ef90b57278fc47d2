/* page.c: serves the web page's files. */
#include "server/page.h"

#include "base/embedded.h"
/* The page loads its own files and asks only its own server, and no text can become markup. */
#define POLICY                                                                                     \
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self' blob:; connect-src "  \
    "'self'; "                                                                                     \
    "base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "                                \
    "require-trusted-types-for 'script'"

extern const embedded_file page_files[];

static const embedded_file *find_file(const char *path) {
    const char *name = strcmp(path, "/") == 0 ? "index.html" : path + 1;
    return path[0] == '/' ? embedded_find(page_files, name) : NULL;
}

static const char *type_of(str name) {
    static const struct {
        const char *suffix, *type;
    } TYPES[] = {
        {".html", "text/html; charset=utf-8"},
        {".css", "text/css; charset=utf-8"},
        {".js", "text/javascript; charset=utf-8"},
        {".svg", "image/svg+xml"},
    };
    for (size_t i = 0; i < COUNT_OF(TYPES); i++) {
        if (str_ends_with(name, str_from(TYPES[i].suffix))) {
            return TYPES[i].type;
        }
    }
    return "application/octet-stream";
}

static error_code send_file(api_request *req, __attribute__((unused)) error_info *err) {
    const embedded_file *file = find_file(req->http->path);
    http_add_header(req->exchange, "Content-Security-Policy", STR(POLICY));
    http_add_header(req->exchange, "Referrer-Policy", STR("same-origin"));
    req->status = 200;
    http_begin(req->exchange, req->status, type_of(str_from(file->name)), false);
    http_write(req->exchange, (str){(const char *)file->bytes, file->n_bytes});
    return ERROR_NONE;
}

const route *page_find_route(const char *path) {
    static const route PAGE = {"GET", "/", send_file, ROUTES_DEFAULT_PROTOCOL,
                               ROUTE_PUBLIC | ROUTE_POLLED | ROUTE_PAGE};
    return find_file(path) != NULL ? &PAGE : NULL;
}
