/* client_tools.c: finds a type in its protocol's table. */
#include "server/api/client_tools.h"

#include "server/fields.h"

bool client_tools_find(const api_request *req, str type, client_tool *out) {
    const client_tool_row *tools = req->protocol->client_tools;
    for (size_t i = 0; i < req->protocol->n_client_tools; i++) {
        const str known = str_from(tools[i].type);
        const bool matches =
            str_ends_with(known, STR("_")) ? str_starts_with(type, known) : str_equal(type, known);
        if (matches) {
            *out = (client_tool){value_text(tools[i].description),
                                 fields_parse_object(req->mem, str_from(tools[i].schema))};
            return true;
        }
    }
    return false;
}
