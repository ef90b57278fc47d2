/* gbnf_write.c: literals, bounds, and the rules of a Knuth-Morris-Pratt search. */
#include "sample/gbnf_write.h"

#include <inttypes.h>

#include "base/mem.h"
#include "base/utf8.h"
#include "sample/grammar/grammar.h"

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

typedef struct {
    uint32_t point;
    size_t border; /* the longest proper start of the text before it that also ends that text */
} search_step;

static size_t advance(const search_step *steps, size_t n_matched, uint32_t point) {
    while (n_matched > 0 && steps[n_matched].point != point) {
        n_matched = steps[n_matched].border;
    }
    return n_matched + (steps[n_matched].point == point);
}

/* The rule for when `n_matched` characters have matched. */
static void write_step(strbuf *out, str name, const search_step *steps, size_t n_matched) {
    strbuf leading_on = {0};
    strbuf_printf(out, "%.*s-%zu ::= ", STR_ARG(name), n_matched);
    for (size_t i = n_matched;; i = steps[i].border) {
        if (advance(steps, n_matched, steps[i].point) == i + 1) {
            gbnf_write_char(&leading_on, steps[i].point);
            strbuf_add_char(out, '[');
            gbnf_write_char(out, steps[i].point);
            strbuf_printf(out, "] %.*s-%zu | ", STR_ARG(name), i + 1);
        }
        if (i == 0) {
            break;
        }
    }
    strbuf_printf(out, "[^%.*s] %.*s-0\n", STR_ARG(strbuf_str(&leading_on)), STR_ARG(name));
    out->failed |= leading_on.failed;
    strbuf_free(&leading_on);
}

void gbnf_write_until(strbuf *out, str name, str end) {
    ASSERT(end.len > 0);
    search_step *steps = mem_alloc(end.len + 1, sizeof *steps);
    if (steps == NULL) {
        out->failed = true;
        return;
    }
    strbuf_printf(out, "%.*s ::= %.*s-0\n", STR_ARG(name), STR_ARG(name));
    size_t n = 0;
    for (size_t at = 0; at < end.len; n++) {
        at += utf8_decode(end, at, &steps[n].point);
        steps[n + 1].border = n > 0 ? advance(steps, steps[n].border, steps[n].point) : 0;
        write_step(out, name, steps, n);
    }
    strbuf_printf(out, "%.*s-%zu ::= \"\"\n", STR_ARG(name), n);
    mem_free(steps);
}
