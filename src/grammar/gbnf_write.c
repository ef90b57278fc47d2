/* gbnf_write.c: characters, literals and bounds. */
#include "grammar/gbnf_write.h"

#include <inttypes.h>

#include "base/utf8.h"
#include "grammar/grammar.h"

void gbnf_write_char(strbuf *out, uint32_t point) {
    if (point > 0x7F) {
        strbuf_printf(out, point > 0xFFFF ? "\\U%08" PRIX32 : "\\u%04" PRIX32, point);
    } else if (point < ' ' || point == 0x7F || point == '-' || point == '^') {
        strbuf_printf(out, "\\x%02" PRIX32, point);
    } else {
        strbuf_add(out, strchr("\\\"[]", (int)point) != NULL ? STR("\\") : STR(""));
        strbuf_add_char(out, (char)point);
    }
}

void gbnf_write_literal(strbuf *out, str text) {
    strbuf_add_char(out, '"');
    for (size_t at = 0; at < text.len;) {
        uint32_t point = 0;
        at += utf8_decode(text, at, &point);
        if (point == '-' || point == '^' || point == '[' || point == ']') {
            strbuf_add_char(out, (char)point);
        } else {
            gbnf_write_char(out, point);
        }
    }
    strbuf_add_char(out, '"');
}

void gbnf_write_bounds(strbuf *out, size_t min, size_t max) {
    if (max > GRAMMAR_MAX_REPEATS) {
        strbuf_printf(out, min == 0 ? "*" : min == 1 ? "+" : "{%zu,}", min);
    } else if (min != max) {
        strbuf_printf(out, max == 1 ? "?" : "{%zu,%zu}", min, max);
    } else if (min != 1) {
        strbuf_printf(out, "{%zu}", min);
    }
}
