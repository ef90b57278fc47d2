/* old_images.c: finds images by their field's name and their first bytes, without decoding any. */
#include "server/old_images.h"

enum { MIN_IMAGE_BYTES = 4096, MAX_URL_HEAD_BYTES = 128, MAX_GAP_BYTES = 64 };

/* Where the base64 of an image begins in a field's text, raw or parsed; SIZE_MAX if it is none. */
static size_t find_data(str key, str text) {
    static const char *const STARTS[] = {"iVBORw0K", "/9j/",   "\\/9j\\/",
                                         "UklGR",    "R0lGOD", OLD_IMAGES_MARK};
    if (text.len < MIN_IMAGE_BYTES ||
        (!str_ends_with(key, STR("data")) && !str_ends_with(key, STR("url")))) {
        return SIZE_MAX;
    }
    const size_t comma = str_starts_with(text, STR("data:"))
                             ? str_find(str_slice(text, 0, MAX_URL_HEAD_BYTES), STR(","), 0)
                             : SIZE_MAX;
    const size_t begin = comma != SIZE_MAX ? comma + 1 : 0;
    for (size_t i = 0; i < COUNT_OF(STARTS); i++) {
        if (str_starts_with(str_slice(text, begin, text.len), str_from(STARTS[i]))) {
            return begin;
        }
    }
    return SIZE_MAX;
}

/* Raw text */

/* The next stretch of MIN_IMAGE_BYTES or more that follows a quote and has none. */
static str find_long_string(str json, size_t from) {
    for (size_t end = from + MIN_IMAGE_BYTES; end <= json.len;) {
        size_t begin = end;
        while (begin > from && json.ptr[begin - 1] != '"') {
            begin--;
        }
        if (end - begin >= MIN_IMAGE_BYTES) {
            const char *quote = memchr(json.ptr + end, '"', json.len - end);
            return str_slice(json, begin, quote != NULL ? (size_t)(quote - json.ptr) : json.len);
        }
        end = begin + MIN_IMAGE_BYTES;
    }
    return (str){0};
}

/* The end of the key of the string that begins at `offset`. Inside a string, a key's quote has a
 * backslash before it, so JSON that is some text's content has no images. */
static str key_before(str json, size_t offset) {
    str before = str_slice(json, offset - size_min(offset, MAX_GAP_BYTES), offset);
    const char *const marks[] = {"\"", ":", "\""};
    for (size_t i = 0; i < COUNT_OF(marks); i++) {
        before = str_trim(before);
        if (!str_strip_suffix(&before, marks[i])) {
            return STR("");
        }
    }
    return before;
}

void old_images_cut_body(strbuf *body) {
    const str json = strbuf_str(body);
    const str mark = STR(OLD_IMAGES_MARK);
    size_t n_read = 0;
    size_t n_kept = 0;
    for (size_t end = 0; n_read - n_kept < json.len / 2;) {
        const str text = find_long_string(json, end);
        if (text.ptr == NULL) {
            break;
        }
        const size_t begin = (size_t)(text.ptr - json.ptr);
        end = begin + text.len;
        const str unmoved = str_slice(json, n_read, json.len);
        const size_t data = find_data(key_before(unmoved, begin - n_read), text);
        if (data != SIZE_MAX && (end == json.len || json.ptr[end - 1] != '\\')) {
            memmove(body->ptr + n_kept, json.ptr + n_read, begin + data - n_read);
            n_kept += begin + data - n_read;
            memcpy(body->ptr + n_kept, mark.ptr, mark.len);
            n_kept += mark.len;
            n_read = end;
        }
    }
    memmove(body->ptr + n_kept, json.ptr + n_read, json.len - n_read);
    strbuf_truncate(body, n_kept + json.len - n_read);
}

/* Values */

/* Cuts images until `*n_due_bytes` have gone, and returns the bytes of those that it leaves. */
static size_t cut_value(arena *mem, value v, size_t *n_due_bytes) {
    size_t n_left_bytes = 0;
    for (size_t i = 0; i < value_count(v); i++) {
        const value item = value_at(v, i);
        const value key = v.kind == VALUE_DICT ? value_key_at(v, i) : value_text("");
        if (item.kind != VALUE_STRING || find_data(key.string, item.string) == SIZE_MAX) {
            n_left_bytes += cut_value(mem, item, n_due_bytes);
        } else if (*n_due_bytes == 0) {
            n_left_bytes += item.string.len;
        } else {
            *n_due_bytes -= size_min(item.string.len, *n_due_bytes);
            value_set_key(mem, v, key, value_text("data:;base64," OLD_IMAGES_MARK));
        }
    }
    return n_left_bytes;
}

void old_images_cut_items(arena *mem, value items, size_t n_old, size_t room_bytes) {
    size_t n_due_bytes = 0;
    const size_t n_bytes = cut_value(mem, items, &n_due_bytes);
    n_due_bytes = n_bytes > room_bytes ? n_bytes - room_bytes / 2 : 0;
    for (size_t i = 0; i < n_old && n_due_bytes > 0; i++) {
        cut_value(mem, value_at(items, i), &n_due_bytes);
    }
}
