/* response_fields.c: paths into a completion. */
#include "server/api/llama/response_fields.h"

#include "http/message.h"
#include "server/fields.h"

#define FIELD "response_fields"

enum { MAX_PATHS = 256 };

error_code response_fields_check(value body, error_info *err) {
    value paths = {0};
    TRY(field_list(body, FIELD, &paths, err));
    if (value_count(paths) > MAX_PATHS) {
        return error_set(err, ERROR_LIMIT, "'" FIELD "' has %zu entries; the limit is %d",
                         value_count(paths), MAX_PATHS);
    }
    for (size_t i = 0; i < value_count(paths); i++) {
        if (value_at(paths, i).kind != VALUE_STRING) {
            return error_set(err, ERROR_INPUT, "'" FIELD "' must hold strings, not %s",
                             value_kind_name(value_at(paths, i)));
        }
    }
    return ERROR_NONE;
}

value response_fields_pick(arena *mem, value body, value result) {
    const value paths = value_get(body, FIELD);
    if (value_count(paths) == 0) {
        return result;
    }
    const value picked = value_dict_create(mem);
    for (size_t i = 0; i < value_count(paths); i++) {
        value found = {0};
        value owner = result;
        for (str rest = value_at(paths, i).string, key; http_next_item(&rest, '/', &key);) {
            found = owner = value_get_str(owner, key);
        }
        if (value_is_set(found)) {
            value_set_key(mem, picked, value_at(paths, i), found);
        }
    }
    return picked;
}
