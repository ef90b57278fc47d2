/* json_write.c: values to compact JSON. */
#include "base/json.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>

#include "base/utf8.h"

size_t json_escape(uint32_t code_point, bool ascii_only, char out[JSON_ESCAPE_BYTES]) {
    static const char letters[] = {['"'] = '"',  ['\\'] = '\\', ['\b'] = 'b', ['\f'] = 'f',
                                   ['\n'] = 'n', ['\r'] = 'r',  ['\t'] = 't'};
    if (code_point < sizeof letters && letters[code_point] != 0) {
        out[0] = '\\';
        out[1] = letters[code_point];
        return 2;
    }
    if (code_point >= ' ' && (code_point <= '~' || !ascii_only)) {
        return 0;
    }
    if (code_point < 0x10000) {
        return (size_t)snprintf(out, JSON_ESCAPE_BYTES, "\\u%04x", code_point);
    }
    const uint32_t bits = code_point - 0x10000;
    return (size_t)snprintf(out, JSON_ESCAPE_BYTES, "\\u%04x\\u%04x", 0xD800 | (bits >> 10 & 0x3FF),
                            0xDC00 | (bits & 0x3FF));
}

/* Each test leaves a top bit set if any of the word's bytes meets it. */
size_t json_plain_bytes(str text) {
    const uint64_t ones = 0x0101010101010101;
    size_t n_bytes = 0;
    for (uint64_t word = 0; text.len - n_bytes >= sizeof word; n_bytes += sizeof word) {
        memcpy(&word, text.ptr + n_bytes, sizeof word);
        const uint64_t control = word - ones * ' ';
        const uint64_t quote = (word ^ ones * '"') - ones;
        const uint64_t backslash = (word ^ ones * '\\') - ones;
        if (((word | control | quote | backslash) & ones * 0x80) != 0) {
            break;
        }
    }
    return n_bytes;
}

static void write_string(strbuf *out, str s) {
    strbuf_add_char(out, '"');
    size_t n_written = 0;
    for (size_t i = 0, n_bytes = 0; i < s.len; i += n_bytes) {
        n_bytes = json_plain_bytes(str_slice(s, i, s.len));
        if (n_bytes > 0) {
            continue;
        }
        uint32_t code_point = 0;
        n_bytes = utf8_decode(s, i, &code_point);
        char other[JSON_ESCAPE_BYTES];
        const size_t n_other = code_point == UTF8_REPLACEMENT
                                   ? utf8_encode(code_point, other)
                                   : json_escape(code_point, false, other);
        if (n_other > 0) {
            strbuf_add(out, str_slice(s, n_written, i));
            strbuf_add(out, (str){other, n_other});
            n_written = i + n_bytes;
        }
    }
    strbuf_add(out, str_slice(s, n_written, s.len));
    strbuf_add_char(out, '"');
}

static void write_scalar(strbuf *out, value v) {
    char digits[JSON_DOUBLE_BYTES];
    if (v.kind == VALUE_BOOL) {
        strbuf_add(out, v.boolean ? STR("true") : STR("false"));
    } else if (v.kind == VALUE_INT) {
        strbuf_printf(out, "%" PRId64, v.integer);
    } else if (v.kind == VALUE_BIGINT) {
        strbuf_add(out, v.string);
    } else if (v.kind == VALUE_FLOAT && isfinite(v.real)) {
        strbuf_add(out, json_format_double(v.real, digits));
    } else {
        strbuf_add(out, STR("null"));
    }
}

static void write_key(strbuf *out, value key) {
    if (key.kind == VALUE_STRING) {
        write_string(out, key.string);
    } else {
        strbuf_add_char(out, '"');
        write_scalar(out, key);
        strbuf_add_char(out, '"');
    }
    strbuf_add_char(out, ':');
}

static void write_container(strbuf *out, value v) {
    const bool is_dict = v.kind == VALUE_DICT;
    strbuf_add_char(out, is_dict ? '{' : '[');
    for (size_t i = 0, n_written = 0; i < value_count(v); i++) {
        const value item = value_at(v, i);
        if (is_dict && item.kind == VALUE_UNDEFINED) {
            continue;
        }
        if (n_written++ > 0) {
            strbuf_add_char(out, ',');
        }
        if (is_dict) {
            write_key(out, value_key_at(v, i));
        }
        json_write(out, item);
    }
    strbuf_add_char(out, is_dict ? '}' : ']');
}

void json_write(strbuf *out, value v) {
    if (v.kind == VALUE_STRING) {
        write_string(out, v.string);
    } else if (v.kind == VALUE_LIST || v.kind == VALUE_DICT) {
        write_container(out, v);
    } else {
        write_scalar(out, v);
    }
}
