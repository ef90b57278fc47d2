/* gbnf.c: reads GBNF by recursive descent, and emits code as it goes. */
#include <inttypes.h>

#include "base/mem.h"
#include "base/utf8.h"
#include "grammar/analysis.h"
#include "grammar/emitter.h"
#include "grammar/gbnf_write.h"

typedef struct {
    str text;
    size_t at;
    size_t depth; /* inside parentheses, a line break does not end the rule */
    str rule;     /* the one being defined */
    arena *mem;
    value routines; /* by name */
    emitter e;
    error_info *err;
} parser;

static error_code locate(const parser *p) {
    size_t line = 1, column = 1;
    for (size_t i = 0; i < p->at; i++) {
        const char c = p->text.ptr[i];
        line += c == '\n';
        column = c == '\n' ? 1 : column + ((c & 0xC0) != 0x80);
    }
    return error_wrap(p->err, ERROR_INPUT, "line %zu, column %zu", line, column);
}

#define FAIL(p, ...) (error_format((p)->err, __VA_ARGS__), locate(p), ERROR_INPUT)

static bool is_at_end(const parser *p) {
    return p->at == p->text.len;
}

static char peek(const parser *p) {
    return is_at_end(p) ? '\0' : p->text.ptr[p->at];
}

static bool is_next(const parser *p, const char *text) {
    return str_starts_with(str_slice(p->text, p->at, p->text.len), str_from(text));
}

static bool take(parser *p, const char *text) {
    const bool found = is_next(p, text);
    p->at += found ? strlen(text) : 0;
    return found;
}

static error_code expect(parser *p, const char *text) {
    return take(p, text) ? ERROR_NONE : FAIL(p, "expected '%s'", text);
}

static bool is_line_break(char c) {
    return c == '\n' || c == '\r';
}

static bool is_digit(char c) {
    return c >= '0' && c <= '9';
}

static bool is_name_char(char c) {
    return is_digit(c) || ((c | 0x20) >= 'a' && (c | 0x20) <= 'z') || c == '-' || c == '_';
}

static void skip_space(parser *p, bool across_lines) {
    for (bool in_comment = false; !is_at_end(p); p->at++) {
        const char c = peek(p);
        in_comment = !is_line_break(c) && (in_comment || c == '#');
        if (!(in_comment || c == ' ' || c == '\t' || (across_lines && is_line_break(c)))) {
            return;
        }
    }
}

static str read_name(parser *p) {
    const size_t begin = p->at;
    while (is_name_char(peek(p))) {
        p->at++;
    }
    return str_slice(p->text, begin, p->at);
}

static uint32_t routine_named(parser *p, str name) {
    const value known = value_get_str(p->routines, name);
    if (known.kind == VALUE_INT) {
        return (uint32_t)known.integer;
    }
    const uint32_t routine = emit_routine(&p->e, name);
    value_set_str(p->mem, p->routines, name, value_int(routine));
    return routine;
}

static error_code read_number(parser *p, uint32_t *out) {
    if (!is_digit(peek(p))) {
        return FAIL(p, "expected a number");
    }
    uint64_t number = 0;
    for (; is_digit(peek(p)); p->at++) {
        number = number * 10 + (uint64_t)(peek(p) - '0');
        if (number > GRAMMAR_MAX_REPEATS) {
            return FAIL(p, "the number is above the limit of %d", GRAMMAR_MAX_REPEATS);
        }
    }
    *out = (uint32_t)number;
    return ERROR_NONE;
}

static error_code read_char(parser *p, const char *closer, uint32_t *point) {
    if (is_at_end(p)) {
        return FAIL(p, "expected '%s' before the end", closer);
    }
    if (!take(p, "\\")) {
        p->at += utf8_decode(p->text, p->at, point);
        return ERROR_NONE;
    }
    const size_t n_digits = take(p, "x") ? 2 : take(p, "u") ? 4 : take(p, "U") ? 8 : 0;
    if (n_digits > 0) {
        return char_read_hex(p->text, &p->at, n_digits, point)
                   ? ERROR_NONE
                   : FAIL(p, "expected %zu hexadecimal digits", n_digits);
    }
    static const char ESCAPES[] = "trn\\\"[]-^", MEANINGS[] = "\t\r\n\\\"[]-^";
    const char *escape = memchr(ESCAPES, peek(p), sizeof ESCAPES - 1);
    if (escape == NULL) {
        return FAIL(p, "unknown escape");
    }
    p->at++;
    *point = (uint8_t)MEANINGS[escape - ESCAPES];
    return ERROR_NONE;
}

static error_code read_literal(parser *p, fragment *out) {
    *out = emit_empty(&p->e);
    while (!take(p, "\"")) {
        uint32_t point = 0;
        TRY(read_char(p, "\"", &point));
        if (point > CHAR_MAX_POINT || (point >= 0xD800 && point <= 0xDFFF)) {
            return FAIL(p, "U+%04" PRIX32 " is not a character", point);
        }
        *out = emit_sequence(&p->e, *out, emit_char(&p->e, point));
    }
    return ERROR_NONE;
}

static error_code read_ranges(parser *p, char_set *set) {
    while (!take(p, "]")) {
        uint32_t low = 0;
        TRY(read_char(p, "]", &low));
        uint32_t high = low;
        if (!is_next(p, "-]") && take(p, "-")) {
            TRY(read_char(p, "]", &high));
        }
        char_set_add(set, low, high);
    }
    return ERROR_NONE;
}

/* A class in brackets, or the dot. */
static error_code read_class(parser *p, fragment *out) {
    char_set set = {0};
    const bool is_dot = take(p, ".");
    const bool is_negated = is_dot || take(p, "[^") || !take(p, "[");
    const error_code code = is_dot ? ERROR_NONE : read_ranges(p, &set);
    char_set_settle(&set, is_negated);
    *out = emit_chars(&p->e, &set);
    strbuf_free(&set.storage);
    return code;
}

static error_code read_token_ids(parser *p) {
    const size_t n_vocab =
        p->e.alphabet != NULL ? tokenizer_vocab_size(p->e.alphabet->tok) : SIZE_MAX;
    do {
        grammar_token_range range = {0};
        TRY(read_number(p, &range.first));
        range.last = range.first;
        if (take(p, "-")) {
            TRY(read_number(p, &range.last));
        }
        if (range.last < range.first) {
            return FAIL(p, "the range of tokens ends before it begins");
        }
        if (range.first >= n_vocab) {
            return FAIL(p, "there is no token %" PRIu32 ": the vocabulary has %zu", range.first,
                        n_vocab);
        }
        range.last = (uint32_t)size_min(range.last, n_vocab - 1);
        emit_token_range(&p->e, range);
    } while (take(p, ","));
    return expect(p, "]>");
}

static error_code read_token_spelling(parser *p) {
    const size_t close = str_find(p->text, STR(">"), p->at);
    if (!is_next(p, "<") || close == SIZE_MAX) {
        return FAIL(p, "expected a token, such as <think> or <[1000]>");
    }
    const str spelling = str_slice(p->text, p->at, close + 1);
    if (p->e.alphabet != NULL) {
        token_list found = {0};
        const encode_options options = {.parse_special = true};
        const error_code code =
            tokenizer_encode(p->e.alphabet->tok, spelling, &options, &found, p->err);
        const uint32_t token = code == ERROR_NONE && found.n_ids == 1 ? found.ids[0] : TOKEN_NONE;
        token_list_free(&found);
        TRY(code);
        if (token == TOKEN_NONE) {
            return FAIL(p, "%.*s is not one token of this model",
                        STR_ARG(str_slice(spelling, 0, size_min(spelling.len, 80))));
        }
        emit_token_range(&p->e, (grammar_token_range){token, token});
    }
    p->at = close + 1;
    return ERROR_NONE;
}

static error_code read_token(parser *p, fragment *out) {
    const bool is_negated = take(p, "!");
    const size_t begin = emitter_count_token_ranges(&p->e);
    TRY(take(p, "<[") ? read_token_ids(p) : read_token_spelling(p));
    *out = emit_token(&p->e, begin, is_negated);
    return ERROR_NONE;
}

static error_code read_choice(parser *p, fragment *out);
static error_code read_item(parser *p, fragment *out);

static error_code read_as_routine(parser *p, uint32_t *routine) {
    fragment body = {0};
    skip_space(p, true);
    TRY(read_item(p, &body));
    *routine = emit_routine(&p->e, p->rule);
    emit_definition(&p->e, *routine, body);
    skip_space(p, true);
    return ERROR_NONE;
}

static error_code read_bounds(parser *p, uint32_t *min, uint32_t *max) {
    skip_space(p, p->depth > 0);
    TRY(read_number(p, min));
    skip_space(p, p->depth > 0);
    *max = *min;
    if (take(p, ",")) {
        skip_space(p, p->depth > 0);
        *max = GRAMMAR_UNBOUNDED;
        if (is_digit(peek(p))) {
            TRY(read_number(p, max));
            skip_space(p, p->depth > 0);
        }
    }
    return *max >= *min ? expect(p, "}") : FAIL(p, "the upper bound is below the lower one");
}

static error_code read_set(parser *p, fragment *out) {
    uint32_t min = 0, max = GRAMMAR_UNBOUNDED;
    TRY(take(p, "{") ? read_bounds(p, &min, &max) : ERROR_NONE);
    TRY(expect(p, "("));
    uint32_t separator = 0;
    set_member members[GBNF_MAX_SET_MEMBERS];
    size_t n_members = 0;
    TRY(read_as_routine(p, &separator));
    while (take(p, ",")) {
        if (n_members == GBNF_MAX_SET_MEMBERS) {
            return FAIL(p, "the set has more than the limit of %d members", GBNF_MAX_SET_MEMBERS);
        }
        set_member *member = &members[n_members++];
        TRY(read_as_routine(p, &member->routine));
        member->can_repeat = take(p, "*");
        member->is_optional = member->can_repeat || take(p, "?");
        skip_space(p, true);
    }
    *out = emit_set(&p->e, separator, members, n_members, min, max);
    return ERROR_NONE;
}

static error_code read_group(parser *p, bool is_set, fragment *out) {
    if (++p->depth > GRAMMAR_MAX_DEPTH) {
        return FAIL(p, "parentheses nest deeper than the limit of %d", GRAMMAR_MAX_DEPTH);
    }
    TRY(is_set ? read_set(p, out) : read_choice(p, out));
    p->depth--;
    return expect(p, ")");
}

static error_code read_count(parser *p, fragment *out) {
    uint32_t min = 0, max = 0;
    const bool is_guard = take(p, "@within{");
    TRY(is_guard ? ERROR_NONE : expect(p, "@next{"));
    TRY(read_bounds(p, &min, &max));
    const str name = is_guard ? STR("") : read_name(p);
    if (!is_guard && name.len == 0) {
        return FAIL(p, "expected the name of a rule");
    }
    *out = is_guard ? emit_within(&p->e, min, max) : emit_next(&p->e, routine_named(p, name), max);
    return ERROR_NONE;
}

static bool is_at_item(const parser *p) {
    return is_name_char(peek(p)) || (peek(p) != '\0' && strchr("\"[.<!(@", peek(p)) != NULL);
}

static error_code read_item(parser *p, fragment *out) {
    if (is_name_char(peek(p))) {
        *out = emit_call(&p->e, routine_named(p, read_name(p)));
        return ERROR_NONE;
    }
    if (take(p, "\"")) {
        return read_literal(p, out);
    }
    if (peek(p) == '[' || peek(p) == '.') {
        return read_class(p, out);
    }
    if (peek(p) == '<' || peek(p) == '!') {
        return read_token(p, out);
    }
    if (is_next(p, "@within{") || is_next(p, "@next{")) {
        return read_count(p, out);
    }
    const bool is_set = take(p, "@set");
    return is_set || take(p, "(") ? read_group(p, is_set, out)
                                  : FAIL(p, "expected a rule, a literal, a class or a group");
}

static error_code read_repeats(parser *p, fragment *item) {
    for (;;) {
        skip_space(p, p->depth > 0);
        uint32_t min = 0, max = GRAMMAR_UNBOUNDED;
        if (take(p, "{")) {
            TRY(read_bounds(p, &min, &max));
        } else if (take(p, "+")) {
            min = 1;
        } else if (take(p, "?")) {
            max = 1;
        } else if (!take(p, "*")) {
            return ERROR_NONE;
        }
        *item = emit_repeat(&p->e, p->rule, *item, min, max);
    }
}

static error_code read_sequence(parser *p, fragment *out) {
    skip_space(p, true);
    *out = emit_empty(&p->e);
    while (is_at_item(p)) {
        fragment item = {0};
        TRY(read_item(p, &item));
        TRY(read_repeats(p, &item));
        TRY(emitter_check(&p->e, p->err));
        *out = emit_sequence(&p->e, *out, item);
    }
    return ERROR_NONE;
}

/* A bar may also begin a line. */
static bool take_bar(parser *p) {
    const size_t before = p->at;
    skip_space(p, true);
    const bool found = take(p, "|");
    p->at = found ? p->at : before;
    return found;
}

static error_code read_choice(parser *p, fragment *out) {
    TRY(read_sequence(p, out));
    while (take_bar(p)) {
        fragment other = {0};
        TRY(read_sequence(p, &other));
        *out = emit_choice(&p->e, *out, other);
    }
    return ERROR_NONE;
}

/* Of two definitions, the later counts. */
static error_code read_rule(parser *p) {
    p->rule = read_name(p);
    if (p->rule.len == 0) {
        return FAIL(p, "expected the name of a rule");
    }
    skip_space(p, false);
    TRY(expect(p, "::="));
    fragment body = {0};
    TRY(read_choice(p, &body));
    emit_definition(&p->e, routine_named(p, p->rule), body);
    return is_at_end(p) || is_line_break(peek(p))
               ? ERROR_NONE
               : FAIL(p, "expected an item, '|' or the end of the line");
}

static error_code read_grammar(parser *p) {
    p->routines = value_dict_create(p->mem);
    routine_named(p, STR("root"));
    for (skip_space(p, true); !is_at_end(p); skip_space(p, true)) {
        TRY(read_rule(p));
    }
    TRY(arena_failed(p->mem) ? error_memory(p->err) : emitter_check(&p->e, p->err));
    grammar g = emitter_result(&p->e);
    for (size_t r = 0; r < g.n_routines; r++) {
        if (g.routines[r].entry == GRAMMAR_AT_FAIL) {
            return error_set(p->err, ERROR_INPUT, "the rule '%.*s' is not defined",
                             STR_ARG(g.routines[r].name));
        }
    }
    return grammar_analyse(&g, p->err);
}

error_code grammar_compile(str text, const grammar_alphabet *alphabet, grammar *out,
                           error_info *err) {
    if (text.len > GRAMMAR_MAX_BYTES) {
        return error_set(err, ERROR_INPUT, "it has %zu bytes, but the limit is %d", text.len,
                         GRAMMAR_MAX_BYTES);
    }
    str_strip_prefix(&text, "\xEF\xBB\xBF");
    parser p = {.text = text, .mem = arena_create(), .err = err};
    emitter_init(&p.e, alphabet);
    const error_code code = p.mem != NULL ? read_grammar(&p) : error_memory(err);
    arena_destroy(p.mem);
    grammar result = emitter_result(&p.e);
    if (code != ERROR_NONE) {
        grammar_free(&result);
        return code;
    }
    *out = result;
    return ERROR_NONE;
}

void grammar_free(grammar *g) {
    mem_free(g->code);
    mem_free(g->routines);
    mem_free(g->token_ranges);
    *g = (grammar){0};
}
