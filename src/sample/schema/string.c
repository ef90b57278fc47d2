/* string.c: lengths, patterns and formats, over characters as JSON spells them. */
#include "base/json.h"
#include "sample/grammar/grammar.h"
#include "sample/schema/pattern.h"
#include "sample/schema/writer.h"

#define YEAR "([1-9]\\d{3}|0[1-9]\\d\\d)"
#define LEAP_YEAR "(([1-9]\\d|0[1-9])(0[48]|[2468][048]|[13579][26])|([2468][048]|[13579][26])00)"
#define DATE                                                                                       \
    "(" YEAR                                                                                       \
    "-((0[1-9]|1[0-2])-(0[1-9]|1\\d|2[0-8])|(0[13-9]|1[0-2])-(29|30)|(0[13578]|1[02])-31)"         \
    "|" LEAP_YEAR "-02-29)"
#define HOUR_MINUTE "([01]\\d|2[0-3]):[0-5]\\d"
#define TIME HOUR_MINUTE ":[0-5]\\d(\\.\\d{1,9})?(Z|[+-]" HOUR_MINUTE ")"
#define HEX "[0-9a-fA-F]"
#define OCTET "(25[0-5]|2[0-4]\\d|1\\d\\d|[1-9]?\\d)"
#define LABEL "[a-zA-Z0-9]([a-zA-Z0-9-]{0,61}[a-zA-Z0-9])?"
#define MAIL_WORD "[\\w!#$%&'*+/=?^`{|}~-]+"
#define URI_PART "([\\w.~!$&'()*+,;=:@/?\\[\\]-]|%" HEX HEX ")*"
#define SPAN_OF_TIME "T(\\d+H(\\d+M)?(\\d+S)?|\\d+M(\\d+S)?|\\d+S)"

static const struct {
    const char *name, *pattern;
} FORMATS[] = {
    {"date", "^" DATE "$"},
    {"time", "^" TIME "$"},
    {"date-time", "^" DATE "T" TIME "$"},
    {"duration",
     "^P(\\d+W|(\\d+Y(\\d+M)?(\\d+D)?|\\d+M(\\d+D)?|\\d+D)(" SPAN_OF_TIME ")?|" SPAN_OF_TIME ")$"},
    {"uuid", "^" HEX "{8}(-" HEX "{4}){3}-" HEX "{12}$"},
    {"ipv4", "^" OCTET "(\\." OCTET "){3}$"},
    {"hostname", "^" LABEL "(\\." LABEL ")*$"},
    {"email", "^" MAIL_WORD "(\\." MAIL_WORD ")*@" LABEL "(\\." LABEL ")+$"},
    {"uri", "^[a-zA-Z][a-zA-Z0-9+.-]*:" URI_PART "(#" URI_PART ")?$"},
};

static bool needs_escape(uint32_t point) {
    return point < ' ' || point == '"' || point == '\\';
}

/* Control characters that have no short escape are offered only if there is nothing else. */
static void write_chars(strbuf *to, const char_range *ranges, size_t n_ranges) {
    const bool is_all_control = n_ranges == 0 || ranges[n_ranges - 1].high < ' ';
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

static void write_pattern(strbuf *to, const pattern *node) {
    if (node->kind == PATTERN_CHARS) {
        write_chars(to, node->ranges, node->n_ranges);
        return;
    }
    strbuf_add_char(to, '(');
    for (const pattern *child = node->first; child != NULL; child = child->next) {
        write_pattern(to, child);
        strbuf_add(to, child->next != NULL && node->kind == PATTERN_CHOICE ? STR("|") : STR(""));
    }
    strbuf_add_char(to, ')');
    if (node->kind == PATTERN_REPEAT) {
        gbnf_write_bounds(to, node->min, node->max);
    }
}

/* In characters. Lengths stop growing at LONG. */
typedef struct {
    size_t min, max;
} lengths;

static const size_t LONG = (size_t)GRAMMAR_MAX_REPEATS + 1;

static lengths measure(const pattern *node) {
    if (node->kind == PATTERN_CHARS) {
        return (lengths){1, 1};
    }
    lengths all = {node->kind == PATTERN_CHOICE ? LONG : 0, 0};
    for (const pattern *child = node->first; child != NULL; child = child->next) {
        const lengths own = measure(child);
        all = node->kind == PATTERN_CHOICE
                  ? (lengths){size_min(all.min, own.min), size_max(all.max, own.max)}
                  : (lengths){all.min + own.min, all.max + own.max};
    }
    if (node->kind == PATTERN_REPEAT) {
        all = (lengths){all.min * node->min, all.max * size_min(node->max, LONG)};
    }
    return (lengths){size_min(all.min, LONG), size_min(all.max, LONG)};
}

/* Holds the pattern to `wanted`, where on each path just one repeat decides the length. */
static void fit(pattern *node, lengths wanted) {
    pattern *varying = NULL;
    size_t n_fixed = 0;
    for (pattern *child = node->first; child != NULL; child = child->next) {
        const lengths own = measure(child);
        if (node->kind == PATTERN_CHOICE) {
            fit(child, wanted);
        } else if (own.min == own.max) {
            n_fixed += own.min;
        } else if (varying == NULL) {
            varying = child;
        } else {
            return;
        }
    }
    if (node->kind == PATTERN_REPEAT && varying == NULL && n_fixed > 0) {
        const size_t min = size_max(node->min, size_div_up(wanted.min, n_fixed));
        const size_t max =
            wanted.max < LONG ? size_min(node->max, wanted.max / n_fixed) : node->max;
        if (min <= max) {
            node->min = min;
            node->max = max;
        }
    } else if (node->kind == PATTERN_SEQUENCE && varying != NULL && n_fixed <= wanted.max) {
        fit(varying, (lengths){wanted.min - size_min(wanted.min, n_fixed), wanted.max - n_fixed});
    }
}

/* The pattern; or the format, if there is no pattern or it cannot be expressed; or NULL. */
static error_code choose_pattern(schema_writer *w, const conjunction *c, pattern **out) {
    const value given = conjunction_get(c, "pattern");
    error_code code = ERROR_NONE;
    if (given.kind == VALUE_STRING) {
        TRY(schema_spend(w, size_min(given.string.len, PATTERN_MAX_BYTES)));
        code = pattern_parse(w->mem, given.string, out, w->err);
        if (code != ERROR_INPUT) {
            return code;
        }
        error_prefix(w->err, "the pattern '%.*s'", (int)size_min(given.string.len, 200),
                     given.string.ptr);
    }
    const value format = conjunction_get(c, "format");
    /* A model copies an address as it has read it, and would swerve sooner than encode it. */
    const bool is_free = w->options.is_loose && value_is_text(format, "uri");
    for (size_t i = 0; i < COUNT_OF(FORMATS) && !is_free; i++) {
        if (value_is_text(format, FORMATS[i].name)) {
            return pattern_parse(w->mem, str_from(FORMATS[i].pattern), out, w->err);
        }
    }
    *out = NULL;
    return w->options.is_loose ? ERROR_NONE : code;
}

error_code schema_write_string(schema_writer *w, const conjunction *c) {
    const str quote = w->options.quote;
    if (quote.len > 0) {
        strbuf_printf(w->body, "%.*s !%.*s* %.*s", STR_ARG(quote), STR_ARG(quote), STR_ARG(quote));
        return ERROR_NONE;
    }
    lengths wanted = {0};
    pattern *shape = NULL;
    TRY(conjunction_counts(w, c, "minLength", "maxLength", &wanted.min, &wanted.max));
    TRY(choose_pattern(w, c, &shape));
    if (wanted.min > wanted.max) {
        strbuf_add(w->body, STR("json-none"));
        return ERROR_NONE;
    }
    strbuf_add(w->body, STR("\"\\\"\" "));
    if (shape != NULL) {
        fit(shape, wanted);
        write_pattern(w->body, shape);
    } else {
        strbuf_add(w->body, STR("json-char"));
        gbnf_write_bounds(w->body, wanted.min, wanted.max);
    }
    strbuf_add(w->body, STR(" \"\\\"\""));
    return ERROR_NONE;
}
