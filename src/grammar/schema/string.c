/* string.c: lengths, patterns, formats and what `not` rules out.
 *
 * Lengths alone, or one plain pattern, become counted repeats, which cost nothing however large
 * their bounds. Anything more becomes an automaton, if that is small enough. */
#include "grammar/grammar.h"
#include "grammar/schema/formats.h"
#include "grammar/schema/language.h"
#include "grammar/schema/lark.h"
#include "grammar/schema/listing.h"
#include "grammar/schema/spelling.h"

enum { MAX_CONDITIONS = 256, MAX_EXCLUDED_BYTES = 256, MAX_LISTED_LENGTH = 64 };

#define BARE_KEY "^[^\\x00-\\x20:,{}<\"'\\[\\]]+$"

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

/* A model copies an address as it has read it, and would swerve sooner than encode it. */
static const string_format *format_of(const schema_writer *w, value schema) {
    const value name = value_get(schema, "format");
    return w->options.is_loose && value_is_text(name, "uri") ? NULL : format_find(name);
}

/* The first pattern; or the format, if there is none or it is not plain; or NULL. */
static error_code choose_pattern(schema_writer *w, const conjunction *c, pattern **out) {
    const value given = conjunction_get(c, "pattern");
    if (given.kind == VALUE_STRING) {
        TRY(schema_spend(w, pattern_read_steps(given.string)));
        const error_code code = pattern_read_plain(w->mem, given.string, out, w->err);
        if (code != ERROR_INPUT) {
            return code;
        }
    }
    *out = NULL;
    for (size_t i = 0; i < c->count; i++) {
        const string_format *format = format_of(w, c->parts[i]);
        if (format != NULL) {
            return pattern_read_plain(w->mem, str_from(format->written), out, w->err);
        }
    }
    return ERROR_NONE;
}

/* Conditions */

typedef struct {
    string_condition items[MAX_CONDITIONS];
    size_t count;
} condition_list;

static void add_tree(condition_list *list, const pattern *tree, bool is_negated) {
    if (tree != NULL && list->count < MAX_CONDITIONS) {
        list->items[list->count++] = (string_condition){tree, is_negated};
    }
}

/* One that only PCRE2 reads is left to the check of the finished value. */
static error_code add_pattern(schema_writer *w, condition_list *list, value source,
                              bool is_negated) {
    if (source.kind != VALUE_STRING) {
        return ERROR_NONE;
    }
    pattern *tree = NULL;
    TRY(schema_spend(w, pattern_read_steps(source.string)));
    const error_code code = pattern_read(w->mem, source.string, &tree, w->err);
    add_tree(list, code == ERROR_NONE ? tree : NULL, is_negated);
    return code == ERROR_INPUT ? ERROR_NONE : code;
}

static error_code add_negations(schema_writer *w, const conjunction *c, condition_list *list) {
    value negated, excluded;
    TRY(negation_list(w, c, &negated));
    for (size_t i = 0; i < value_count(negated); i++) {
        TRY(add_pattern(w, list, negation_sole(value_at(negated, i), TYPE_STRING, "pattern"),
                        true));
    }
    TRY(negation_excluded(w, c, TYPE_STRING, &excluded));
    for (size_t i = 0; i < value_count(excluded) && list->count < MAX_CONDITIONS; i++) {
        const str text = value_at(excluded, i).string;
        if (text.len <= MAX_EXCLUDED_BYTES) {
            TRY(schema_spend(w, text.len));
            add_tree(list, pattern_of_text(w->mem, text, true), true);
        }
    }
    return ERROR_NONE;
}

/* Raw text must not hold what ends it, nor read as a value of another type. */
static error_code add_spelling(schema_writer *w, condition_list *list) {
    if (w->spelling == SPELLING_KEY) {
        return add_pattern(w, list, value_text(BARE_KEY), false);
    }
    if (w->spelling != SPELLING_JSON) {
        add_tree(list, pattern_of_text(w->mem, w->options.text_end, false), true);
    }
    const char *not_text = w->spelling == SPELLING_LINES ? w->options.not_text : NULL;
    return not_text != NULL ? add_pattern(w, list, value_text(not_text), true) : ERROR_NONE;
}

/* Leaves `rule` alone where the plain form says as much, or the automaton would be too large. */
static error_code write_language(schema_writer *w, const conjunction *c, lengths wanted,
                                 const pattern *plain, const char **rule) {
    condition_list list = {.count = 0};
    TRY(add_spelling(w, &list));
    for (size_t i = 0; i < c->count; i++) {
        TRY(add_pattern(w, &list, value_get(c->parts[i], "pattern"), false));
    }
    TRY(add_negations(w, c, &list));
    const size_t n_before_formats = list.count;
    for (size_t i = 0; i < c->count; i++) {
        const string_format *format = format_of(w, c->parts[i]);
        TRY(format != NULL ? add_pattern(w, &list, value_text(format->written), false)
                           : ERROR_NONE);
    }
    const lengths own = plain != NULL ? measure(plain) : wanted;
    const bool is_plain_enough =
        w->spelling == SPELLING_JSON
            ? list.count == (plain != NULL) && own.min >= wanted.min && own.max <= wanted.max
            : list.count == 1 && wanted.min == 0 && wanted.max == SIZE_MAX &&
                  w->spelling != SPELLING_KEY;
    if (is_plain_enough) {
        return ERROR_NONE;
    }
    string_language language = {list.items, list.count, wanted.min, wanted.max};
    language_outcome outcome = LANGUAGE_EMPTY;
    TRY(language_write(w, &language, rule, &outcome));
    /* A pattern may give a format another meaning: zod's times may lack a zone. */
    if (outcome != LANGUAGE_WRITTEN && n_before_formats < list.count &&
        value_is_set(conjunction_get(c, "pattern"))) {
        language.n_conditions = n_before_formats;
        TRY(language_write(w, &language, rule, &outcome));
    }
    *rule = outcome == LANGUAGE_EMPTY ? "json-none" : *rule;
    return ERROR_NONE;
}

static void write_raw(schema_writer *w, const char *rule) {
    const str quote = w->options.quote;
    if (w->spelling == SPELLING_KEY) {
        strbuf_add(w->body, rule != NULL ? str_from(rule) : STR("json-bare-later+"));
    } else if (w->spelling == SPELLING_LINES && rule == NULL) {
        w->has_free_text = true;
        strbuf_add(w->body, STR("json-none"));
    } else if (w->spelling == SPELLING_LINES) {
        strbuf_add(w->body, str_from(rule));
    } else if (rule != NULL || w->options.free_quoted != NULL) {
        strbuf_printf(w->body, "%.*s %s %.*s%s", STR_ARG(quote),
                      rule != NULL ? rule : w->options.free_quoted, STR_ARG(quote),
                      rule == NULL && w->options.may_lack_quote ? "?" : "");
    } else {
        strbuf_printf(w->body, "%.*s !%.*s* %.*s", STR_ARG(quote), STR_ARG(quote), STR_ARG(quote));
    }
}

error_code schema_list_strings(schema_writer *w, const conjunction *c, value *out) {
    pattern *plain = NULL;
    TRY(value_is_set(conjunction_get(c, "pattern")) ? choose_pattern(w, c, &plain) : ERROR_NONE);
    *out = plain != NULL && measure(plain).max <= MAX_LISTED_LENGTH
               ? pattern_list(w->mem, plain, &w->n_steps)
               : (value){0};
    return schema_spend(w, 1);
}

/* The other keywords are left to the check of the finished value. */
static error_code write_lark(schema_writer *w, str source) {
    const char *rule = schema_new_name(w);
    const bool is_raw = w->spelling != SPELLING_JSON;
    size_t n_steps = 0;
    TRY(rule != NULL ? lark_check(source, &n_steps, w->err) : error_memory(w->err));
    TRY(schema_spend(w, n_steps));
    TRY(lark_write(w->out, rule, source, is_raw, w->err));
    if (is_raw) {
        write_raw(w, rule);
    } else {
        strbuf_printf(w->body, "\"\\\"\" %s \"\\\"\"", rule);
    }
    return ERROR_NONE;
}

error_code schema_write_string(schema_writer *w, const conjunction *c) {
    const bool is_json = w->spelling == SPELLING_JSON;
    const value lark = conjunction_get(c, "x-lark");
    if (lark.kind == VALUE_STRING && w->spelling != SPELLING_KEY) {
        return write_lark(w, lark.string);
    }
    if (!is_json && w->options.is_loose) {
        write_raw(w, NULL);
        return ERROR_NONE;
    }
    lengths wanted = {0};
    pattern *plain = NULL;
    const char *rule = NULL;
    TRY(conjunction_counts(w, c, "minLength", "maxLength", &wanted.min, &wanted.max));
    if (wanted.min > wanted.max) {
        strbuf_add(w->body, STR("json-none"));
        return ERROR_NONE;
    }
    TRY(is_json ? choose_pattern(w, c, &plain) : ERROR_NONE);
    if (plain != NULL) {
        fit(plain, wanted);
    }
    TRY(w->options.is_loose ? ERROR_NONE : write_language(w, c, wanted, plain, &rule));
    if (!is_json) {
        write_raw(w, rule);
        return ERROR_NONE;
    }
    strbuf_add(w->body, STR("\"\\\"\" "));
    if (rule != NULL) {
        strbuf_add(w->body, str_from(rule));
    } else if (plain != NULL) {
        spell_pattern(w->body, plain, false);
    } else {
        strbuf_add(w->body, STR("json-char"));
        gbnf_write_bounds(w->body, wanted.min, wanted.max);
    }
    strbuf_add(w->body, STR(" \"\\\"\""));
    return ERROR_NONE;
}
