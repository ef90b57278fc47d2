/* lark.c: reads Lark by recursive descent, and writes GBNF as it goes. */
#include "grammar/schema/lark.h"

#include "base/utf8.h"
#include "base/value.h"
#include "grammar/gbnf_write.h"
#include "grammar/grammar.h"
#include "grammar/schema/spelling.h"

enum { MAX_SOURCE_BYTES = 256 << 10, MAX_DEPTH = 50, MAX_PATTERN_STEPS = 1 << 21 };

#define DECIMAL "(\\d+\\.\\d*|\\.\\d+)"
#define FLOAT "(\\d+[eE][+-]?\\d+|" DECIMAL "([eE][+-]?\\d+)?)"

/* What `%import common` offers. */
static const char *const COMMON[][2] = {
    {"DIGIT", "\\d"},
    {"HEXDIGIT", "[\\da-fA-F]"},
    {"INT", "\\d+"},
    {"SIGNED_INT", "[+-]?\\d+"},
    {"DECIMAL", DECIMAL},
    {"FLOAT", FLOAT},
    {"SIGNED_FLOAT", "[+-]?" FLOAT},
    {"NUMBER", FLOAT "|\\d+"},
    {"SIGNED_NUMBER", "[+-]?(" FLOAT "|\\d+)"},
    {"ESCAPED_STRING", "\"([^\"\\\\\\n]|\\\\.)*\""},
    {"LCASE_LETTER", "[a-z]"},
    {"UCASE_LETTER", "[A-Z]"},
    {"LETTER", "[a-zA-Z]"},
    {"WORD", "[a-zA-Z]+"},
    {"CNAME", "[a-zA-Z_]\\w*"},
    {"WS_INLINE", "[ \\t]+"},
    {"WS", "[ \\t\\f\\r\\n]+"},
    {"CR", "\\r"},
    {"LF", "\\n"},
    {"NEWLINE", "(\\r?\\n)+"},
    {"SH_COMMENT", "#.*"},
    {"CPP_COMMENT", "//.*"},
    {"SQL_COMMENT", "--.*"},
    {"C_COMMENT", "/\\*([^*]|\\*+[^*/])*\\*+/"},
};

typedef struct {
    str rest;
    arena *mem;
    const char *prefix;
    bool is_raw;
    bool may_ignore; /* the grammar has `%ignore` */
    bool is_in_rule; /* and not in a terminal */
    size_t depth, n_pattern_steps;
    value is_defined; /* by name, for each that was used too */
    strbuf *out;
    strbuf ignored, body, tails;
    error_info *err;
} reader;

static char peek(const reader *r) {
    return r->rest.len > 0 ? r->rest.ptr[0] : '\0';
}

static void skip(reader *r, size_t n_bytes) {
    r->rest = str_slice(r->rest, n_bytes, r->rest.len);
}

static bool is_one_of(char c, const char *chars) {
    return c != '\0' && strchr(chars, c) != NULL;
}

static void skip_space(reader *r, bool across_lines) {
    for (bool in_comment = false; r->rest.len > 0; skip(r, 1)) {
        const char c = peek(r);
        in_comment = c != '\n' && (in_comment || c == '#' || str_starts_with(r->rest, STR("//")));
        if (!in_comment && !is_one_of(c, across_lines ? " \t\r\n" : " \t\r")) {
            return;
        }
    }
}

static bool take(reader *r, const char *text) {
    skip_space(r, r->depth > 0);
    return str_strip_prefix(&r->rest, text);
}

static error_code refuse(const reader *r, const char *what) {
    return error_set(r->err, ERROR_INPUT, "%s", what);
}

static error_code expect(reader *r, const char *text) {
    return take(r, text) ? ERROR_NONE : error_set(r->err, ERROR_INPUT, "expected '%s'", text);
}

static bool is_digit(char c) {
    return c >= '0' && c <= '9';
}

static bool is_name_char(char c) {
    return is_digit(c) || ((c | 0x20) >= 'a' && (c | 0x20) <= 'z') || c == '_';
}

static str read_name(reader *r) {
    skip_space(r, r->depth > 0);
    const char *begin = r->rest.ptr;
    size_t n_bytes = 0;
    for (; is_name_char(peek(r)); n_bytes++) {
        skip(r, 1);
    }
    return (str){begin, n_bytes};
}

static bool is_terminal(str name) {
    str_strip_prefix(&name, "_");
    return name.len > 0 && name.ptr[0] >= 'A' && name.ptr[0] <= 'Z';
}

static error_code read_number(reader *r, size_t *number) {
    skip_space(r, false);
    if (!is_digit(peek(r))) {
        return refuse(r, "expected a number");
    }
    for (*number = 0; is_digit(peek(r)); skip(r, 1)) {
        *number = size_min(*number * 10 + (size_t)(peek(r) - '0'), GRAMMAR_MAX_REPEATS);
    }
    return ERROR_NONE;
}

/* Terminals */

static error_code write_regex(reader *r, strbuf *to, str source) {
    pattern *tree = NULL;
    r->n_pattern_steps += pattern_read_steps(source);
    if (r->n_pattern_steps > MAX_PATTERN_STEPS) {
        return refuse(r, "its regular expressions take more steps than the limit");
    }
    const error_code code = pattern_read_terminal(r->mem, source, &tree, r->err);
    if (code != ERROR_NONE) {
        return error_wrap(r->err, code, "a regular expression");
    }
    spell_pattern(to, tree, r->is_raw);
    return ERROR_NONE;
}

/* Up to `closer`, which a backslash hides. */
static error_code read_delimited(reader *r, char closer, str *out) {
    size_t end = 0;
    while (end < r->rest.len && r->rest.ptr[end] != closer && r->rest.ptr[end] != '\n') {
        end += r->rest.ptr[end] == '\\' ? 2 : 1;
    }
    if (end >= r->rest.len || r->rest.ptr[end] != closer) {
        return error_set(r->err, ERROR_INPUT, "expected '%c' before the end of the line", closer);
    }
    *out = str_slice(r->rest, 0, end);
    skip(r, end + 1);
    return ERROR_NONE;
}

static error_code read_regex(reader *r, strbuf *to) {
    str source;
    TRY(read_delimited(r, '/', &source));
    const str flags = is_one_of(peek(r), "imslux") ? read_name(r) : STR("");
    const char *whole = arena_printf(r->mem, "(?%.*s:%.*s)", STR_ARG(flags), STR_ARG(source));
    return whole != NULL ? write_regex(r, to, str_from(whole)) : error_memory(r->err);
}

/* As in Python, a backslash that begins no escape stands for itself. */
static uint32_t take_char(str *text) {
    static const char ESCAPES[] = "ntrf\"\\", MEANINGS[] = "\n\t\r\f\"\\";
    uint32_t point = 0;
    size_t n_bytes = utf8_decode(*text, 0, &point);
    const char name = point == '\\' && text->len > 1 ? text->ptr[1] : '\0';
    size_t end = 2;
    if (is_one_of(name, ESCAPES)) {
        point = (uint8_t)MEANINGS[strchr(ESCAPES, name) - ESCAPES];
        n_bytes = end;
    } else if (is_one_of(name, "xuU") &&
               char_read_hex(*text, &end, 2U << ((name != 'x') + (name == 'U')), &point)) {
        n_bytes = end;
    }
    *text = str_slice(*text, n_bytes, text->len);
    return point;
}

/* A string, or a range of characters such as "a".."z". */
static error_code read_string(reader *r, strbuf *to) {
    str text, last = {0};
    TRY(read_delimited(r, '"', &text));
    const bool is_caseless = str_strip_prefix(&r->rest, "i"), is_range = take(r, "..");
    TRY(is_range ? expect(r, "\"") : ERROR_NONE);
    TRY(is_range ? read_delimited(r, '"', &last) : ERROR_NONE);
    strbuf source = {0};
    strbuf_add(&source, is_caseless ? STR("(?i)") : STR(""));
    if (is_range && text.len > 0 && last.len > 0) {
        const unsigned low = take_char(&text), high = take_char(&last);
        strbuf_printf(&source, "[\\u{%X}-\\u{%X}]", low, high);
    }
    while (!is_range && text.len > 0) {
        strbuf_printf(&source, "\\u{%X}", (unsigned)take_char(&text));
    }
    const error_code code = source.failed ? error_memory(r->err)
                            : is_range && (source.len == 0 || text.len + last.len > 0)
                                ? refuse(r, "each end of a range must be one character")
                                : write_regex(r, to, strbuf_str(&source));
    strbuf_free(&source);
    return code;
}

/* Expressions */

static error_code read_choice(reader *r, strbuf *to, str self);

static void write_ignored(const reader *r, strbuf *to) {
    if (r->may_ignore && r->is_in_rule) {
        strbuf_printf(to, "%s--ignored* ", r->prefix);
    }
}

static error_code read_group(reader *r, strbuf *to, bool is_optional) {
    if (++r->depth > MAX_DEPTH) {
        return error_set(r->err, ERROR_INPUT, "groups nest deeper than the limit of %d", MAX_DEPTH);
    }
    strbuf_add_char(to, '(');
    TRY(read_choice(r, to, STR("")));
    TRY(expect(r, is_optional ? "]" : ")"));
    strbuf_add(to, is_optional ? STR(")?") : STR(")"));
    r->depth--;
    return ERROR_NONE;
}

static error_code read_atom(reader *r, strbuf *to) {
    const char first = peek(r);
    if (is_one_of(first, "([")) {
        skip(r, 1);
        return read_group(r, to, first == '[');
    }
    if (is_one_of(first, "\"/")) {
        skip(r, 1);
        write_ignored(r, to);
        return first == '"' ? read_string(r, to) : read_regex(r, to);
    }
    const str name = read_name(r);
    if (name.len == 0) {
        return refuse(r, first == '<'   ? "special tokens are not supported"
                         : first == '%' ? "directives inside a rule are not supported"
                                        : "expected a name, a string, an expression or a group");
    }
    if (is_terminal(name)) {
        write_ignored(r, to);
    }
    if (!value_is_set(value_get_str(r->is_defined, name))) {
        value_set_str(r->mem, r->is_defined, name, value_bool(false));
    }
    strbuf_printf(to, "%s-%.*s", r->prefix, STR_ARG(name));
    return ERROR_NONE;
}

static error_code read_bounds(reader *r, size_t *min, size_t *max) {
    if (take(r, "~")) {
        TRY(read_number(r, min));
        *max = *min;
        TRY(take(r, "..") ? read_number(r, max) : ERROR_NONE);
    } else if (take(r, "{")) {
        *min = 0;
        TRY(peek(r) == ',' ? ERROR_NONE : read_number(r, min));
        *max = take(r, ",") ? SIZE_MAX : *min;
        TRY(*max < SIZE_MAX || peek(r) == '}' ? ERROR_NONE : read_number(r, max));
        TRY(expect(r, "}"));
    } else if (is_one_of(peek(r), "?*+")) {
        *min = peek(r) == '+';
        *max = peek(r) == '?' ? 1 : SIZE_MAX;
        skip(r, 1);
    }
    return *min <= *max ? ERROR_NONE : refuse(r, "a repeat's bounds are out of order");
}

static error_code read_sequence(reader *r, strbuf *to) {
    strbuf_add(to, STR("\"\""));
    for (skip_space(r, r->depth > 0); r->rest.len > 0 && !is_one_of(peek(r), "\n|)]");
         skip_space(r, r->depth > 0)) {
        if (take(r, "->")) { /* an alias only names a node of the tree */
            read_name(r);
            continue;
        }
        size_t min = 1, max = 1;
        strbuf_add(to, STR(" ("));
        TRY(read_atom(r, to));
        TRY(read_bounds(r, &min, &max));
        strbuf_add_char(to, ')');
        gbnf_write_bounds(to, min, max);
        if (r->out->len + r->ignored.len + r->body.len + r->tails.len > GRAMMAR_MAX_BYTES) {
            return error_set(r->err, ERROR_INPUT, "it grows past the limit of %d bytes",
                             GRAMMAR_MAX_BYTES);
        }
    }
    return ERROR_NONE;
}

static bool take_bar(reader *r) {
    const str before = r->rest;
    skip_space(r, true);
    const bool found = take(r, "|");
    r->rest = found ? r->rest : before;
    return found;
}

/* GBNF has no left recursion, so what follows a leading `self` goes to `tails`, to be repeated. */
static error_code read_choice(reader *r, strbuf *to, str self) {
    strbuf_add(to, STR("[]"));
    do {
        const str before = r->rest;
        const bool is_tail = self.len > 0 && str_equal(read_name(r), self) &&
                             (skip_space(r, false), !is_one_of(peek(r), "?*+~{"));
        r->rest = is_tail ? r->rest : before;
        strbuf_add_char(is_tail ? &r->tails : to, '|');
        TRY(read_sequence(r, is_tail ? &r->tails : to));
    } while (take_bar(r));
    return ERROR_NONE;
}

/* Statements */

static error_code define(reader *r, str name) {
    const value known = value_get_str(r->is_defined, name);
    if (value_is_set(known) && known.boolean) {
        return error_set(r->err, ERROR_INPUT, "'%.*s' is defined twice", STR_ARG(name));
    }
    value_set_str(r->mem, r->is_defined, name, value_bool(true));
    strbuf_printf(r->out, "%s-%.*s ::= (%s)", r->prefix, STR_ARG(name), strbuf_str(&r->body).ptr);
    if (r->tails.len > 0) {
        strbuf_printf(r->out, " ([]%s)*", r->tails.ptr);
    }
    strbuf_add_char(r->out, '\n');
    strbuf_truncate(&r->body, 0);
    strbuf_truncate(&r->tails, 0);
    return ERROR_NONE;
}

static error_code read_definition(reader *r) {
    take(r, "!"); /* these two only shape the tree */
    take(r, "?");
    const str name = read_name(r);
    if (name.len == 0) {
        return refuse(r, "expected the name of a rule or a terminal");
    }
    if (take(r, "{") || take(r, "[") || take(r, ".")) {
        return refuse(r, "templates, options and priorities are not supported");
    }
    TRY(expect(r, ":"));
    r->is_in_rule = !is_terminal(name);
    TRY(read_choice(r, &r->body, name));
    return define(r, name);
}

static error_code import_terminal(reader *r) {
    const str name = read_name(r);
    for (size_t i = 0; i < COUNT_OF(COMMON); i++) {
        if (str_is(name, COMMON[i][0])) {
            TRY(write_regex(r, &r->body, str_from(COMMON[i][1])));
            return define(r, take(r, "->") ? read_name(r) : name);
        }
    }
    return error_set(r->err, ERROR_INPUT, "common has no terminal '%.*s'", STR_ARG(name));
}

static error_code read_directive(reader *r) {
    const str name = read_name(r);
    if (str_is(name, "ignore")) {
        r->is_in_rule = false;
        strbuf_add_char(&r->ignored, '|');
        return read_choice(r, &r->ignored, STR(""));
    }
    if (!str_is(name, "import")) {
        return error_set(r->err, ERROR_INPUT, "%%%.*s is not supported", STR_ARG(name));
    }
    if (!str_is(read_name(r), "common")) {
        return refuse(r, "only common can be imported");
    }
    if (take(r, ".")) {
        return import_terminal(r);
    }
    TRY(expect(r, "("));
    do {
        TRY(import_terminal(r));
    } while (take(r, ","));
    return expect(r, ")");
}

static error_code read_statement(reader *r) {
    TRY(take(r, "%") ? read_directive(r) : read_definition(r));
    skip_space(r, false);
    return r->rest.len == 0 ? ERROR_NONE
           : take(r, "\n")  ? ERROR_NONE
                            : refuse(r, "expected the end of the line");
}

static error_code read_grammar(reader *r, str source) {
    r->is_defined = value_dict_create(r->mem);
    value_set(r->mem, r->is_defined, "start", value_bool(false));
    str_strip_prefix(&r->rest, "\xEF\xBB\xBF");
    for (skip_space(r, true); r->rest.len > 0; skip_space(r, true)) {
        const error_code code = read_statement(r);
        if (code != ERROR_NONE) {
            size_t line = 1;
            for (size_t i = 0; i < source.len - r->rest.len; i++) {
                line += source.ptr[i] == '\n';
            }
            return error_wrap(r->err, code, "line %zu", line);
        }
    }
    for (size_t i = 0; i < value_count(r->is_defined); i++) {
        if (!value_at(r->is_defined, i).boolean) {
            return error_set(r->err, ERROR_INPUT, "'%.*s' is not defined",
                             STR_ARG(value_key_at(r->is_defined, i).string));
        }
    }
    strbuf_printf(r->out, "%s ::= %s-start %s--ignored*\n%s--ignored ::= []%s\n", r->prefix,
                  r->prefix, r->prefix, r->prefix, strbuf_str(&r->ignored).ptr);
    return ERROR_NONE;
}

error_code lark_write(strbuf *out, const char *name, str source, bool is_raw, error_info *err) {
    if (source.len > MAX_SOURCE_BYTES) {
        return error_set(err, ERROR_INPUT, "the Lark grammar is longer than the limit of %d bytes",
                         MAX_SOURCE_BYTES);
    }
    reader r = {.rest = source,
                .mem = arena_create(),
                .prefix = name,
                .is_raw = is_raw,
                .may_ignore = str_find(source, STR("%ignore"), 0) != SIZE_MAX,
                .out = out,
                .err = err};
    error_code code = r.mem != NULL ? read_grammar(&r, source) : error_memory(err);
    if (r.mem == NULL || arena_failed(r.mem) || out->failed || r.ignored.failed || r.body.failed ||
        r.tails.failed) {
        code = error_memory(err);
    }
    strbuf_free(&r.ignored);
    strbuf_free(&r.body);
    strbuf_free(&r.tails);
    arena_destroy(r.mem);
    return code == ERROR_INPUT ? error_wrap(err, code, "the Lark grammar") : code;
}
