/* utf8.c: UTF-8, by the table of well-formed sequences in the Unicode standard. */
#include "base/utf8.h"

typedef enum { SCAN_WHOLE, SCAN_CUT, SCAN_BAD } scan_result;

static scan_result scan(str s, size_t offset, uint32_t *code_point, size_t *n_bytes) {
    const uint8_t lead = (uint8_t)s.ptr[offset];
    *n_bytes = 1;
    *code_point = lead;
    if (lead < 0x80) {
        return SCAN_WHOLE;
    }
    if (lead < 0xC2 || lead > 0xF4) {
        return SCAN_BAD;
    }
    const size_t length = lead < 0xE0 ? 2 : lead < 0xF0 ? 3 : 4;
    /* The second byte's range rules out overlong forms, surrogates and values past U+10FFFF. */
    uint8_t low = lead == 0xE0 ? 0xA0 : lead == 0xF0 ? 0x90 : 0x80;
    uint8_t high = lead == 0xED ? 0x9F : lead == 0xF4 ? 0x8F : 0xBF;
    *code_point = lead & (0x7Fu >> length);
    for (; *n_bytes < length; ++*n_bytes) {
        if (offset + *n_bytes == s.len) {
            return SCAN_CUT;
        }
        const uint8_t next = (uint8_t)s.ptr[offset + *n_bytes];
        if (next < low || next > high) {
            return SCAN_BAD;
        }
        *code_point = *code_point << 6 | (next & 0x3Fu);
        low = 0x80;
        high = 0xBF;
    }
    return SCAN_WHOLE;
}

size_t utf8_decode(str s, size_t offset, uint32_t *code_point) {
    size_t n_bytes = 0;
    if (scan(s, offset, code_point, &n_bytes) != SCAN_WHOLE) {
        *code_point = UTF8_REPLACEMENT;
    }
    return n_bytes;
}

size_t utf8_encode(uint32_t code_point, char out[UTF8_MAX_BYTES]) {
    if (code_point < 0x80) {
        out[0] = (char)code_point;
        return 1;
    }
    if (code_point > 0x10FFFF || (code_point >= 0xD800 && code_point < 0xE000)) {
        code_point = UTF8_REPLACEMENT;
    }
    const size_t length = code_point < 0x800 ? 2 : code_point < 0x10000 ? 3 : 4;
    for (size_t i = length - 1; i > 0; i--) {
        out[i] = (char)(0x80 | (code_point & 0x3F));
        code_point >>= 6;
    }
    out[0] = (char)(0xFF00u >> length | code_point);
    return length;
}

bool utf8_is_valid(str s) {
    uint32_t code_point = 0;
    for (size_t offset = 0, n_bytes = 0; offset < s.len; offset += n_bytes) {
        if (scan(s, offset, &code_point, &n_bytes) != SCAN_WHOLE) {
            return false;
        }
    }
    return true;
}

size_t utf8_incomplete_bytes(str s) {
    for (size_t n_tail = 1; n_tail <= size_min(s.len, UTF8_MAX_BYTES - 1); n_tail++) {
        uint32_t code_point = 0;
        size_t n_bytes = 0;
        if (scan(s, s.len - n_tail, &code_point, &n_bytes) == SCAN_CUT) {
            return n_tail;
        }
    }
    return 0;
}
