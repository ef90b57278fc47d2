/* reference.c: follows a `$ref`, which is a JSON pointer in a URI fragment, an anchor or an `$id`.
 */
#include "base/json.h"
#include "grammar/char_set.h"
#include "grammar/schema/schema.h"

enum { MAX_ESCAPED_BYTES = 1024 }; /* a longer step is taken as it is written */

static value step_into(value container, str escaped) {
    char key[MAX_ESCAPED_BYTES];
    if (escaped.len > sizeof key) {
        return value_get_str(container, escaped);
    }
    size_t n_bytes = 0;
    for (size_t at = 0; at < escaped.len;) {
        uint32_t byte = (uint8_t)escaped.ptr[at++];
        if (byte == '%') {
            char_read_hex(escaped, &at, 2, &byte);
        } else if (byte == '~' && at < escaped.len) {
            byte = escaped.ptr[at++] == '1' ? '/' : '~';
        }
        key[n_bytes++] = (char)byte;
    }
    int64_t index = 0;
    return container.kind == VALUE_LIST && json_read_int((str){key, n_bytes}, &index)
               ? value_at(container, (size_t)index)
               : value_get_str(container, (str){key, n_bytes});
}

static bool has_name(value schema, str reference) {
    const value id = value_get(schema, "$id");
    if (id.kind == VALUE_STRING && str_equal(id.string, reference)) {
        return true;
    }
    const value anchor = value_get(schema, "$anchor");
    const value name = value_is_set(anchor) ? anchor : value_get(schema, "$dynamicAnchor");
    return str_strip_prefix(&reference, "#") && name.kind == VALUE_STRING &&
           str_equal(name.string, reference);
}

/* Names are looked for where they are customary, which keeps a look-up short. */
static value find_named(value root, str reference) {
    static const char *const PLACES[] = {"$defs", "definitions", "properties"};
    for (size_t k = 0; k < COUNT_OF(PLACES); k++) {
        const value schemas = value_get(root, PLACES[k]);
        for (size_t i = 0; i < size_min(value_count(schemas), SCHEMA_MAX_NAMED); i++) {
            if (has_name(value_at(schemas, i), reference)) {
                return value_at(schemas, i);
            }
        }
    }
    return has_name(root, reference) ? root : (value){0};
}

value schema_follow(value root, str reference) {
    const value id = value_get(root, "$id");
    const bool names_root = id.kind == VALUE_STRING && str_starts_with(reference, id.string);
    str path = names_root ? str_slice(reference, id.string.len, reference.len) : reference;
    value target = str_strip_prefix(&path, "#") || names_root ? root : (value){0};
    while (str_strip_prefix(&path, "/")) {
        const size_t end = size_min(str_find(path, STR("/"), 0), path.len);
        target = step_into(target, str_slice(path, 0, end));
        path = str_slice(path, end, path.len);
    }
    return path.len == 0 ? target : find_named(root, reference);
}

size_t schema_follow_steps(str reference) {
    const bool is_pointer = str_is(reference, "#") || str_starts_with(reference, STR("#/"));
    return (1 + reference.len / 16) * (is_pointer ? 1 : SCHEMA_MAX_NAMED);
}
