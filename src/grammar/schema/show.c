/* show.c: places and values, short enough for a message and on one line. */
#include <inttypes.h>
#include <stdio.h>

#include "base/json.h"
#include "base/utf8.h"
#include "grammar/schema/validator.h"

enum { MAX_POINTER_BYTES = 160 };

static str start_of(str text, size_t max_bytes) {
    text.len = size_min(text.len, max_bytes);
    text.len -= utf8_incomplete_bytes(text);
    return text;
}

void schema_add_to_pointer(strbuf *pointer, value key) {
    if (key.kind == VALUE_INT) {
        strbuf_printf(pointer, "/%" PRId64, key.integer);
        return;
    }
    strbuf_add_char(pointer, '/');
    for (size_t i = 0; i < size_min(key.string.len, MAX_POINTER_BYTES); i++) {
        const uint8_t c = (uint8_t)key.string.ptr[i];
        strbuf_printf(pointer, c == '/' ? "~1" : c == '~' ? "~0" : c < ' ' ? "%%%02X" : "%c", c);
    }
}

const char *schema_show_pointer(strbuf *pointer) {
    if (pointer->len > MAX_POINTER_BYTES) {
        strbuf_truncate(pointer, start_of(strbuf_str(pointer), MAX_POINTER_BYTES).len);
        strbuf_add(pointer, STR("..."));
    }
    return strbuf_str(pointer).ptr;
}

const char *schema_show(value v, char out[SCHEMA_SHOWN_BYTES]) {
    strbuf text = {0};
    json_write(&text, v);
    const str shown = start_of(strbuf_str(&text), SCHEMA_SHOWN_BYTES - sizeof "...");
    snprintf(out, SCHEMA_SHOWN_BYTES, "%.*s%s", STR_ARG(shown), shown.len < text.len ? "..." : "");
    strbuf_free(&text);
    return out;
}
