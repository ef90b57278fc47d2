/* base64.c: takes four letters at a time. Every turn decodes all of a conversation's images again,
 * for which Nettle's decoder, which calls a function for each letter, is too slow. */
#include "server/api/base64.h"

enum { SPACE = 64, PADDING = 65, INVALID = 66, N_DIGITS = 64 };

static void make_table(uint8_t table[256]) {
    static const char DIGITS[] = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";
    memset(table, INVALID, 256);
    for (size_t i = 0; i < N_DIGITS; i++) {
        table[(uint8_t)DIGITS[i]] = (uint8_t)i;
    }
    table['-'] = table['+'];
    table['_'] = table['/'];
    table[' '] = table['\t'] = table['\r'] = table['\n'] = SPACE;
    table['='] = PADDING;
}

/* Returns how many groups of four digits follow each other. */
static size_t read_groups(const uint8_t *table, const uint8_t *letters, size_t n_letters,
                          char *restrict bytes) {
    size_t i = 0;
    for (; i < n_letters / 4; i++, letters += 4, bytes += 3) {
        const uint32_t a = table[letters[0]], b = table[letters[1]];
        const uint32_t c = table[letters[2]], d = table[letters[3]];
        if ((a | b | c | d) >= N_DIGITS) {
            break;
        }
        const uint32_t bits = a << 18 | b << 12 | c << 6 | d;
        bytes[0] = (char)(bits >> 16);
        bytes[1] = (char)(bits >> 8);
        bytes[2] = (char)bits;
    }
    return i;
}

size_t base64_read(str text, char *bytes) {
    uint8_t table[256];
    make_table(table);
    const uint8_t *letters = (const uint8_t *)text.ptr;
    size_t n_bytes = 0;
    uint32_t bits = 0;
    unsigned n_bits = 0;
    for (size_t i = 0; i < text.len; i++) {
        const size_t n_groups =
            n_bits == 0 ? read_groups(table, letters + i, text.len - i - 1, bytes + n_bytes) : 0;
        i += 4 * n_groups;
        n_bytes += 3 * n_groups;
        const uint8_t digit = table[letters[i]];
        if (digit == INVALID) {
            return SIZE_MAX;
        }
        bits = digit < N_DIGITS ? bits << 6 | digit : bits;
        n_bits = digit < N_DIGITS ? n_bits + 6 : digit == PADDING ? 0 : n_bits;
        if (n_bits >= 8) {
            n_bits -= 8;
            bytes[n_bytes++] = (char)(bits >> n_bits);
        }
    }
    return n_bytes;
}
