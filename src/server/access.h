/* access.h: who may use the server: the sites whose pages may (CORS), and the names
 * under which a browser may. docs/reference/security.md gives the rules. It does not change once
 * created. */
#pragma once
#include "http/server.h"
#include "server/server.h"

typedef struct access_rules access_rules;

/* It lives as long as `mem`. */
MUST_USE error_code access_create(arena *mem, const server_options *options, access_rules **out,
                                  error_info *err);

/* Fails if the request comes from another site's page that is not allowed, and adds CORS headers to
 * the response if it is allowed. Any site may link to a route that `is_page`. */
MUST_USE error_code access_check_site(const access_rules *a, const http_request *request,
                                      http_exchange *exchange, bool is_page, error_info *err);
