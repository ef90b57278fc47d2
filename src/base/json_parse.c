/* json_parse.c: JSON text to values, by recursive descent of bounded depth. */
#include "base/json.h"

#include <math.h>

#include "base/os.h"
#include "base/utf8.h"

enum { END_OF_TEXT = -1, EXCERPT_BYTES = 16 };

typedef struct {
    arena *mem;
    str text;
    size_t offset;
    size_t depth;
    bool allow_non_finite;
    strbuf scratch;
    error_info *err;
} parser;

static error_code parse_value(parser *p, value *out);

static int peek(const parser *p) {
    return p->offset < p->text.len ? (uint8_t)p->text.ptr[p->offset] : END_OF_TEXT;
}

static str rest(const parser *p) {
    return str_slice(p->text, p->offset, p->text.len);
}

static bool accept_char(parser *p, char c) {
    const bool found = peek(p) == c;
    p->offset += found;
    return found;
}

static bool accept_text(parser *p, str text) {
    const bool found = str_starts_with(rest(p), text);
    p->offset += found ? text.len : 0;
    return found;
}

static void skip_space(parser *p) {
    for (int c = peek(p); c == ' ' || c == '\n' || c == '\r' || c == '\t'; c = peek(p)) {
        p->offset++;
    }
}

static error_code expected(const parser *p, const char *what) {
    if (peek(p) == END_OF_TEXT) {
        return error_set(p->err, ERROR_INPUT, "expected %s, but the text ends", what);
    }
    str found = rest(p);
    size_t n_bytes = 0;
    while (n_bytes < size_min(found.len, EXCERPT_BYTES) && found.ptr[n_bytes] >= ' ' &&
           found.ptr[n_bytes] <= '~') {
        n_bytes++;
    }
    if (n_bytes == 0) {
        return error_set(p->err, ERROR_INPUT, "expected %s, found byte 0x%02x", what, peek(p));
    }
    found.len = n_bytes;
    return error_set(p->err, ERROR_INPUT, "expected %s, found '%.*s'", what, STR_ARG(found));
}

static bool accept_hex4(parser *p, uint32_t *out) {
    *out = 0;
    for (int i = 0; i < 4; i++, p->offset++) {
        const int c = peek(p);
        const int letter = (c | 0x20) - 'a';
        if (c >= '0' && c <= '9') {
            *out = *out << 4 | (uint32_t)(c - '0');
        } else if (letter >= 0 && letter < 6) {
            *out = *out << 4 | (uint32_t)(letter + 10);
        } else {
            return false;
        }
    }
    return true;
}

/* What follows a backslash. */
static error_code parse_escape(parser *p, uint32_t *code_point) {
    static const char meanings[] = {['"'] = '"',  ['\\'] = '\\', ['/'] = '/',  ['b'] = '\b',
                                    ['f'] = '\f', ['n'] = '\n',  ['r'] = '\r', ['t'] = '\t'};
    const int letter = peek(p);
    if (letter > 0 && letter < (int)sizeof meanings && meanings[letter] != 0) {
        *code_point = (uint8_t)meanings[letter];
        p->offset++;
        return ERROR_NONE;
    }
    if (!accept_char(p, 'u')) {
        return expected(p, "an escape after the backslash");
    }
    if (!accept_hex4(p, code_point)) {
        return expected(p, "four hex digits after \\u");
    }
    const size_t end = p->offset;
    uint32_t low = 0;
    if (*code_point >> 10 == 0xD800 >> 10 && accept_text(p, STR("\\u")) && accept_hex4(p, &low) &&
        low >> 10 == 0xDC00 >> 10) {
        *code_point = 0x10000 + ((*code_point & 0x3FF) << 10 | (low & 0x3FF));
    } else {
        p->offset = end;
    }
    return ERROR_NONE;
}

/* Passes over the characters that stand for themselves. */
static str take_plain_run(parser *p) {
    const size_t begin = p->offset;
    p->offset += json_plain_bytes(rest(p));
    for (int c = peek(p); c >= ' ' && c != '"' && c != '\\'; c = peek(p)) {
        uint32_t code_point = 0;
        const size_t n_bytes = c < 0x80 ? 1 : utf8_decode(p->text, p->offset, &code_point);
        if (code_point == UTF8_REPLACEMENT) {
            break;
        }
        p->offset += n_bytes;
    }
    return str_slice(p->text, begin, p->offset);
}

/* What follows the opening quote. */
static error_code parse_string(parser *p, value *out) {
    strbuf_truncate(&p->scratch, 0);
    str run = take_plain_run(p);
    for (; !accept_char(p, '"'); run = take_plain_run(p)) {
        uint32_t code_point = 0;
        if (accept_char(p, '\\')) {
            TRY(parse_escape(p, &code_point));
        } else if (peek(p) >= 0x80) {
            p->offset += utf8_decode(p->text, p->offset, &code_point);
        } else {
            return expected(p, "a closing quote or an escape");
        }
        char bytes[UTF8_MAX_BYTES];
        strbuf_add(&p->scratch, run);
        strbuf_add(&p->scratch, (str){bytes, utf8_encode(code_point, bytes)});
    }
    if (p->scratch.len > 0) {
        strbuf_add(&p->scratch, run);
        run = strbuf_str(&p->scratch);
    }
    *out = value_str_copy(p->mem, run);
    return p->scratch.failed || arena_failed(p->mem) ? error_memory(p->err) : ERROR_NONE;
}

static error_code skip_digits(parser *p) {
    const size_t begin = p->offset;
    while (peek(p) >= '0' && peek(p) <= '9') {
        p->offset++;
    }
    return p->offset > begin ? ERROR_NONE : expected(p, "a digit");
}

static error_code parse_number(parser *p, value *out) {
    const size_t begin = p->offset;
    accept_char(p, '-');
    if (!accept_char(p, '0')) {
        TRY(skip_digits(p));
    }
    const size_t integer_end = p->offset;
    if (accept_char(p, '.')) {
        TRY(skip_digits(p));
    }
    if (accept_char(p, 'e') || accept_char(p, 'E')) {
        p->offset += peek(p) == '+' || peek(p) == '-';
        TRY(skip_digits(p));
    }
    const str text = str_slice(p->text, begin, p->offset);
    *out = p->offset > integer_end ? value_float(0) : value_int(0);
    if (out->kind == VALUE_FLOAT) {
        json_read_double(text, &out->real);
    } else if (!json_read_int(text, &out->integer)) {
        *out = value_str_copy(p->mem, text);
        out->kind = VALUE_BIGINT;
    }
    return ERROR_NONE;
}

static error_code parse_member(parser *p, value container) {
    value key = {0};
    value item = {0};
    if (container.kind == VALUE_LIST) {
        TRY(parse_value(p, &item));
        value_push(p->mem, container, item);
        return ERROR_NONE;
    }
    skip_space(p);
    TRY(accept_char(p, '"') ? parse_string(p, &key) : expected(p, "a key in double quotes"));
    skip_space(p);
    TRY(accept_char(p, ':') ? parse_value(p, &item) : expected(p, "':'"));
    value_set_key(p->mem, container, key, item);
    return ERROR_NONE;
}

static error_code parse_container(parser *p, value *out) {
    const char closer = peek(p) == '[' ? ']' : '}';
    if (++p->depth > JSON_MAX_DEPTH) {
        return error_set(p->err, ERROR_LIMIT, "nested more than %d levels deep", JSON_MAX_DEPTH);
    }
    *out = closer == ']' ? value_list_create(p->mem) : value_dict_create(p->mem);
    p->offset++;
    skip_space(p);
    if (peek(p) != closer) {
        do {
            TRY(arena_failed(p->mem) ? error_memory(p->err) : parse_member(p, *out));
            skip_space(p);
        } while (accept_char(p, ','));
    }
    p->depth--;
    if (!accept_char(p, closer)) {
        return expected(p, closer == ']' ? "',' or ']'" : "',' or '}'");
    }
    return ERROR_NONE;
}

static bool accept_word(parser *p, value *out) {
    static const struct {
        const char *spelling;
        value meaning;
    } words[] = {
        {"true", {.kind = VALUE_BOOL, .boolean = true}},
        {"false", {.kind = VALUE_BOOL}},
        {"null", {.kind = VALUE_NULL}},
        {"NaN", {.kind = VALUE_FLOAT, .real = NAN}},
        {"Infinity", {.kind = VALUE_FLOAT, .real = INFINITY}},
        {"-Infinity", {.kind = VALUE_FLOAT, .real = -INFINITY}},
    };
    for (size_t i = 0; i < COUNT_OF(words); i++) {
        if (peek(p) == words[i].spelling[0] &&
            (p->allow_non_finite || words[i].meaning.kind != VALUE_FLOAT) &&
            accept_text(p, str_from(words[i].spelling))) {
            *out = words[i].meaning;
            return true;
        }
    }
    return false;
}

static error_code parse_value(parser *p, value *out) {
    skip_space(p);
    const int c = peek(p);
    if (accept_char(p, '"')) {
        return parse_string(p, out);
    }
    if (c == '[' || c == '{') {
        return parse_container(p, out);
    }
    if (accept_word(p, out)) {
        return ERROR_NONE;
    }
    return c == '-' || (c >= '0' && c <= '9') ? parse_number(p, out) : expected(p, "a value");
}

static error_code add_position(const parser *p, error_code code) {
    size_t line = 1;
    size_t column = 1;
    for (size_t i = 0; i < p->offset; i++) {
        const char c = p->text.ptr[i];
        line += c == '\n';
        column = c == '\n' ? 1 : column + ((c & 0xC0) != 0x80);
    }
    return error_wrap(p->err, code, "invalid JSON at line %zu, column %zu", line, column);
}

static error_code parse_document(parser *p, value *out) {
    accept_text(p, STR("\xEF\xBB\xBF"));
    p->text = rest(p);
    p->offset = 0;
    value v = {0};
    error_code code = parse_value(p, &v);
    strbuf_free(&p->scratch);
    if (code == ERROR_NONE) {
        skip_space(p);
        code = peek(p) == END_OF_TEXT ? ERROR_NONE : expected(p, "the end of the text");
    }
    if (code == ERROR_MEMORY || arena_failed(p->mem)) {
        return error_memory(p->err);
    }
    if (code != ERROR_NONE) {
        return add_position(p, code);
    }
    *out = v;
    return ERROR_NONE;
}

error_code json_parse(arena *mem, str text, value *out, error_info *err) {
    return parse_document(&(parser){.mem = mem, .text = text, .err = err}, out);
}

error_code json_parse_file(arena *mem, const char *path, value *out, error_info *err) {
    arena *file_mem = arena_create();
    if (file_mem == NULL) {
        return error_memory(err);
    }
    parser p = {.mem = mem, .allow_non_finite = true, .err = err};
    error_code code = os_read_whole(file_mem, path, &p.text, err);
    if (code == ERROR_NONE) {
        code = parse_document(&p, out);
        if (code != ERROR_NONE) {
            error_prefix(err, "%s", path);
        }
    }
    arena_destroy(file_mem);
    return code;
}
