/* fuzz_json.c: JSON text. What is read is written as valid JSON, which reads back the same. */
#include <math.h>

#include "base/json.h"
#include "base/utf8.h"
#include "fuzz/fuzz.h"

static bool is_same(value read, value again) {
    if (read.kind == VALUE_FLOAT && !isfinite(read.real)) {
        return again.kind == VALUE_NULL;
    }
    if (read.kind != again.kind || value_count(read) != value_count(again)) {
        return false;
    }
    switch (read.kind) {
    case VALUE_BOOL:
        return read.boolean == again.boolean;
    case VALUE_INT:
        return read.integer == again.integer;
    case VALUE_FLOAT:
        return read.real == again.real && signbit(read.real) == signbit(again.real);
    case VALUE_BIGINT:
    case VALUE_STRING:
        return str_equal(read.string, again.string) && read.string.ptr[read.string.len] == '\0';
    default:
        for (size_t i = 0; i < value_count(read); i++) {
            const value key = value_key_at(read, i);
            if (!is_same(value_at(read, i), value_at(again, i)) ||
                (read.kind == VALUE_DICT && value_find_key(again, key) != i)) {
                return false;
            }
        }
        return true;
    }
}

bool fuzz_json(arena *mem, str input) {
    value read = {0};
    if (json_parse(mem, input, &read, &fuzz_err) != ERROR_NONE) {
        ASSERT(strstr(fuzz_err.message, "line ") != NULL);
        return false;
    }
    strbuf text = {0};
    value again = {0};
    json_write(&text, read);
    ASSERT(utf8_is_valid(strbuf_str(&text)));
    MUST(json_parse(mem, strbuf_str(&text), &again, &fuzz_err));
    ASSERT(is_same(read, again));
    strbuf_free(&text);
    return true;
}
