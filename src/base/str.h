/* str.h: borrowed byte strings, and a growing buffer. */
#pragma once
#include <string.h>

#include "base/common.h"

/* May hold NUL bytes, and need not end in one. */
typedef struct {
    const char *ptr;
    size_t len;
} str;

#define STR(literal) ((str){"" literal, sizeof(literal) - 1})
/* For printf's "%.*s". */
#define STR_ARG(s) (int)(s).len, (s).ptr

/* Who wrote a byte of a prompt. That decides which special tokens may match over it. */
typedef enum {
    ORIGIN_TEMPLATE,  /* the template or the operator: all */
    ORIGIN_ASSISTANT, /* an earlier reply: reasoning and tool markers, but no turn structure */
    ORIGIN_USER,      /* system, user and tool text: no control token or chat marker */
} text_origin;

static inline str str_from(const char *text) {
    return (str){text, strlen(text)};
}

static inline str str_slice(str s, size_t begin, size_t end) {
    ASSERT(begin <= end && end <= s.len);
    return (str){s.len > 0 ? s.ptr + begin : s.ptr, end - begin};
}

static inline bool str_equal(str a, str b) {
    return a.len == b.len && (a.len == 0 || memcmp(a.ptr, b.ptr, a.len) == 0);
}

static inline bool str_is(str s, const char *text) {
    return str_equal(s, str_from(text));
}

static inline bool str_starts_with(str s, str prefix) {
    return s.len >= prefix.len && str_equal(str_slice(s, 0, prefix.len), prefix);
}

static inline bool str_ends_with(str s, str suffix) {
    return s.len >= suffix.len && str_equal(str_slice(s, s.len - suffix.len, s.len), suffix);
}

/* The offset of the first `needle` at or after `from`, in linear time; SIZE_MAX if none. */
size_t str_find(str s, str needle, size_t from);
/* The offset of the last `needle`; SIZE_MAX if none. */
size_t str_find_last(str s, str needle);
str str_trim(str s); /* ASCII white space */
uint64_t str_hash(str s);

/* Starts as {0}. After a failed allocation it ignores writes, so check `failed` once, at the end.
 * Once anything was added, a NUL byte follows the text. */
typedef struct {
    char *ptr;
    size_t len;
    size_t capacity_bytes;
    bool failed;
} strbuf;

void strbuf_add(strbuf *buf, str s);
void strbuf_add_char(strbuf *buf, char c);
void strbuf_printf(strbuf *buf, const char *format, ...) PRINTF_LIKE(2);
/* Appends `n_bytes` for the caller to fill; NULL on failure. */
char *strbuf_extend(strbuf *buf, size_t n_bytes);
void strbuf_truncate(strbuf *buf, size_t len);
void strbuf_free(strbuf *buf); /* and leaves it empty, ready for use */

static inline str strbuf_str(const strbuf *buf) {
    return (str){buf->ptr != NULL ? buf->ptr : "", buf->len};
}

/* These shorten `s` if it has the text, and say whether it had. */
static inline bool str_strip_prefix(str *s, const char *prefix) {
    const bool found = str_starts_with(*s, str_from(prefix));
    *s = found ? str_slice(*s, strlen(prefix), s->len) : *s;
    return found;
}

static inline bool str_strip_suffix(str *s, const char *suffix) {
    const bool found = str_ends_with(*s, str_from(suffix));
    *s = found ? str_slice(*s, 0, s->len - strlen(suffix)) : *s;
    return found;
}
