/* spelling.c: classes, with the escapes that JSON needs. */
#include "grammar/schema/spelling.h"

#include "base/json.h"
#include "grammar/gbnf_write.h"
#include "grammar/grammar.h"

static bool needs_escape(uint32_t point) {
    return point < ' ' || point == '"' || point == '\\';
}

static void write_raw_chars(strbuf *to, const char_range *ranges, size_t n_ranges) {
    strbuf_add_char(to, '[');
    for (size_t i = 0; i < n_ranges; i++) {
        gbnf_write_char(to, ranges[i].low);
        strbuf_add_char(to, '-');
        gbnf_write_char(to, ranges[i].high);
    }
    strbuf_add_char(to, ']');
}

/* Control characters that have no short escape are offered only if there is nothing else. */
void spell_chars(strbuf *to, const char_range *ranges, size_t n_ranges, bool is_raw) {
    if (is_raw || n_ranges == 0) {
        write_raw_chars(to, ranges, n_ranges);
        return;
    }
    const bool is_all_control = ranges[n_ranges - 1].high < ' ';
    strbuf_add(to, STR("( ["));
    for (const char_range *range = ranges; range < ranges + n_ranges; range++) {
        for (uint32_t low = range->low; low <= range->high; low++) {
            const uint32_t stop = low < '"' ? '"' - 1 : low < '\\' ? '\\' - 1 : CHAR_MAX_POINT;
            const uint32_t high = stop < range->high ? stop : range->high;
            if (!needs_escape(low)) {
                gbnf_write_char(to, low);
                if (high > low) {
                    strbuf_add_char(to, '-');
                    gbnf_write_char(to, high);
                }
                low = high;
            }
        }
    }
    strbuf_add_char(to, ']');
    for (const char_range *range = ranges; range < ranges + n_ranges; range++) {
        for (uint32_t point = range->low; point <= range->high && point <= '\\'; point++) {
            char escape[JSON_ESCAPE_BYTES];
            const size_t n_bytes = needs_escape(point) ? json_escape(point, false, escape) : 0;
            if (n_bytes == 2 || (n_bytes > 0 && is_all_control)) {
                strbuf_add(to, STR(" | "));
                gbnf_write_literal(to, (str){escape, n_bytes});
            }
        }
    }
    strbuf_add(to, STR(" )"));
}

void spell_pattern(strbuf *to, const pattern *node, bool is_raw) {
    if (node->kind == PATTERN_CHARS) {
        spell_chars(to, node->ranges, node->n_ranges, is_raw);
        return;
    }
    strbuf_add_char(to, '(');
    for (const pattern *child = node->first; child != NULL && to->len <= GRAMMAR_MAX_BYTES;
         child = child->next) {
        spell_pattern(to, child, is_raw);
        strbuf_add(to, child->next != NULL && node->kind == PATTERN_CHOICE ? STR("|") : STR(""));
    }
    strbuf_add_char(to, ')');
    if (node->kind == PATTERN_REPEAT) {
        gbnf_write_bounds(to, node->min, node->max);
    }
}
