/* str.c: byte strings and the growing buffer. */
#include "base/str.h"

#include <stdarg.h>
#include <stdio.h>
#include <xxhash.h>

#include "base/mem.h"

size_t str_find(str s, str needle, size_t from) {
    if (from > s.len || needle.len > s.len - from) {
        return SIZE_MAX;
    }
    if (needle.len == 0) {
        return from;
    }
    const char *found = memmem(s.ptr + from, s.len - from, needle.ptr, needle.len);
    return found != NULL ? (size_t)(found - s.ptr) : SIZE_MAX;
}

size_t str_find_last(str s, str needle) {
    size_t last = SIZE_MAX;
    for (size_t at = 0; (at = str_find(s, needle, at)) != SIZE_MAX; at++) {
        last = at;
    }
    return last;
}

static bool is_space(char c) {
    return c == ' ' || (c >= '\t' && c <= '\r');
}

str str_trim(str s) {
    size_t begin = 0;
    size_t end = s.len;
    while (begin < end && is_space(s.ptr[begin])) {
        begin++;
    }
    while (begin < end && is_space(s.ptr[end - 1])) {
        end--;
    }
    return str_slice(s, begin, end);
}

uint64_t str_hash(str s) {
    return XXH3_64bits(s.ptr, s.len);
}

char *strbuf_extend(strbuf *buf, size_t n_bytes) {
    if (buf->failed || n_bytes > SIZE_MAX / 4 - buf->len) {
        buf->failed = true;
        return NULL;
    }
    const size_t len = buf->len + n_bytes;
    if (len >= buf->capacity_bytes) {
        const size_t capacity_bytes = size_max(size_max(len + 1, 2 * buf->capacity_bytes), 64);
        char *grown = mem_resize(buf->ptr, capacity_bytes, 1);
        if (grown == NULL) {
            buf->failed = true;
            return NULL;
        }
        buf->ptr = grown;
        buf->capacity_bytes = capacity_bytes;
    }
    char *room = buf->ptr + buf->len;
    buf->len = len;
    buf->ptr[len] = '\0';
    return room;
}

void strbuf_add(strbuf *buf, str s) {
    char *room = strbuf_extend(buf, s.len);
    if (room != NULL && s.len > 0) {
        memcpy(room, s.ptr, s.len);
    }
}

void strbuf_add_char(strbuf *buf, char c) {
    strbuf_add(buf, (str){&c, 1});
}

void strbuf_printf(strbuf *buf, const char *format, ...) {
    va_list args;
    va_start(args, format);
    const int length = vsnprintf(NULL, 0, format, args);
    va_end(args);
    char *room = strbuf_extend(buf, length >= 0 ? (size_t)length : SIZE_MAX);
    if (room != NULL) {
        va_start(args, format);
        vsnprintf(room, (size_t)length + 1, format, args);
        va_end(args);
    }
}

void strbuf_truncate(strbuf *buf, size_t len) {
    ASSERT(len <= buf->len);
    buf->len = len;
    if (buf->ptr != NULL) {
        buf->ptr[len] = '\0';
    }
}

void strbuf_free(strbuf *buf) {
    mem_free(buf->ptr);
    *buf = (strbuf){0};
}
