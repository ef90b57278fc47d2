/* reference.c: follows a `$ref`, which is a JSON pointer in a URI fragment. */
#include "base/json.h"
#include "sample/grammar/char_set.h"
#include "sample/schema.h"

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
    return path.len == 0 ? target : (value){0};
}
