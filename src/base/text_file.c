/* text_file.c: one reader of characters for each encoding. */
#include "base/text_file.h"

#include "base/utf8.h"

enum { NO_TEXT = 0, MAX_GROWTH = 3 /* one byte may become U+FFFD */ };

/* Gives the character at `*offset`, or NO_TEXT, and moves past it. */
typedef uint32_t char_reader(str bytes, size_t *offset);

static uint32_t read_utf8(str bytes, size_t *offset) {
    const size_t begin = *offset;
    uint32_t c = 0;
    *offset += utf8_decode(bytes, begin, &c);
    return c != UTF8_REPLACEMENT || utf8_is_valid(str_slice(bytes, begin, *offset)) ? c : NO_TEXT;
}

static uint32_t read_latin(str bytes, size_t *offset) {
    static const uint16_t FROM_0X80[32] = {
        0x20AC, 0,      0x201A, 0x0192, 0x201E, 0x2026, 0x2020, 0x2021, 0x02C6, 0x2030, 0x0160,
        0x2039, 0x0152, 0,      0x017D, 0,      0,      0x2018, 0x2019, 0x201C, 0x201D, 0x2022,
        0x2013, 0x2014, 0x02DC, 0x2122, 0x0161, 0x203A, 0x0153, 0,      0x017E, 0x0178};
    const uint8_t byte = (uint8_t)bytes.ptr[(*offset)++];
    return byte >= 0x80 && byte < 0xA0 ? FROM_0X80[byte - 0x80] : byte;
}

/* The byte order mark, at the start of `bytes`, says which byte is the high one. */
static uint32_t unit_at(str bytes, size_t offset) {
    if (offset + 2 > bytes.len) {
        return NO_TEXT;
    }
    const size_t high = bytes.ptr[0] == '\xFF';
    return (uint32_t)(uint8_t)bytes.ptr[offset + high] << 8 | (uint8_t)bytes.ptr[offset + 1 - high];
}

static uint32_t read_utf16(str bytes, size_t *offset) {
    const uint32_t first = unit_at(bytes, *offset);
    *offset += 2;
    const uint32_t second = unit_at(bytes, *offset);
    if ((first & 0xFC00) == 0xD800 && (second & 0xFC00) == 0xDC00) {
        *offset += 2;
        return 0x10000 + ((first & 0x3FF) << 10 | (second & 0x3FF));
    }
    return (first & 0xF800) == 0xD800 ? NO_TEXT : first;
}

text_file text_file_decode(arena *mem, str bytes, bool is_latin) {
    char_reader *read = is_latin ? read_latin : read_utf8;
    size_t offset = 0;
    if (str_starts_with(bytes, STR("\xEF\xBB\xBF"))) {
        read = read_utf8;
        offset = 3;
    } else if (str_starts_with(bytes, STR("\xFF\xFE")) || str_starts_with(bytes, STR("\xFE\xFF"))) {
        read = read_utf16;
        offset = 2;
    }
    const bool may_grow =
        read != read_utf8 || !utf8_is_valid(bytes) || str_find(bytes, STR("\0"), 0) != SIZE_MAX;
    char *text = arena_alloc(mem, bytes.len + UTF8_MAX_BYTES, may_grow ? MAX_GROWTH : 1);
    if (text == NULL) {
        return (text_file){STR(""), 0};
    }
    text_file out = {{text, 0}, 0};
    size_t line = 1;
    for (uint32_t c = 0, previous = 0; offset < bytes.len; previous = c) {
        c = read(bytes, &offset);
        out.bad_line = c == NO_TEXT && out.bad_line == 0 ? line : out.bad_line;
        out.text.len -= c == '\n' && previous == '\r';
        out.text.len += utf8_encode(c == NO_TEXT ? UTF8_REPLACEMENT : c, text + out.text.len);
        line += c == '\n';
    }
    text[out.text.len] = '\0';
    return out;
}
