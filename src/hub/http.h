/* http.h: GET requests to the hub, with its token, retries and plain error messages.
 * The environment gives the endpoint, the token, proxies and certificates. One thread at a time. */
#pragma once
#include "base/arena.h"
#include "base/error.h"
#include "base/value.h"

typedef struct hub_http hub_http;

/* Receives a body in order, each byte once, however often the connection breaks. */
typedef struct {
    error_code (*write)(void *context, str bytes, error_info *err);
    void *context;
} hub_sink;

/* The hub's address or its mirror's, without a final slash. */
str hub_http_endpoint(void);

/* Without `token`, or one in the environment, it reads `token_path`, the client's token file, which
 * need not exist. Borrows `mem` until destroyed. */
MUST_USE error_code hub_http_create(arena *mem, const char *token, const char *token_path,
                                    hub_http **out, error_info *err);
void hub_http_destroy(hub_http *http);

/* `path` follows the endpoint and a slash. The pages of a list are joined. */
MUST_USE error_code hub_http_get_json(hub_http *http, const char *path, value *out,
                                      error_info *err);
/* The bytes from `offset_bytes` on. `path` is not yet escaped. */
MUST_USE error_code hub_http_get_file(hub_http *http, const char *path, uint64_t offset_bytes,
                                      hub_sink sink, error_info *err);
