/* client_tools.h: tools that a request names only by their type, and that the client runs.
 * Their makers' models know them from training, so other models must be told. */
#pragma once
#include "server/api_request.h"

/* A type that ends in '_' stands for all its versions. The first row that matches counts. */
struct client_tool_row {
    const char *type, *description, *schema;
};

typedef struct {
    value description;
    value parameters; /* a JSON Schema */
} client_tool;

/* False, leaving `out` alone, for a type that the request's protocol does not have, or that runs on
 * its maker's servers. The values live in the request's arena. */
bool client_tools_find(const api_request *req, str type, client_tool *out);
