/* lexer.c: source to tokens, with trim_blocks and lstrip_blocks on. */
#include "jinja/syntax/lexer.h"

#include "base/json.h"
#include "jinja/python/str.h"

typedef struct {
    jinja_vm *vm;
    value source;
    size_t offset;
    size_t n_counted_bytes; /* the lines before this offset are in `vm->line` */
    lex_token *last;
} lexer;

/* Lines end in "\n", and the last one in nothing. */
static value normalise_newlines(jinja_vm *vm, str source) {
    char *text = vm_alloc(vm, source.len + 1, 1);
    size_t len = 0;
    for (size_t i = 0; i < source.len; i++) {
        const bool is_return = source.ptr[i] == '\r';
        text[len++] = is_return ? '\n' : source.ptr[i];
        i += is_return && i + 1 < source.len && source.ptr[i + 1] == '\n';
    }
    return value_str((str){text, len - (len > 0 && text[len - 1] == '\n')});
}

static bool at_end(const lexer *lex) {
    return lex->offset >= lex->source.string.len;
}

static uint8_t peek(const lexer *lex, size_t ahead) {
    const size_t offset = lex->offset + ahead;
    return offset < lex->source.string.len ? (uint8_t)lex->source.string.ptr[offset] : 0;
}

static bool take(lexer *lex, const char *text) {
    const str all = lex->source.string;
    const bool found = str_starts_with(str_slice(all, lex->offset, all.len), str_from(text));
    lex->offset += found ? strlen(text) : 0;
    return found;
}

static void skip_while(lexer *lex, bool (*belongs)(uint32_t)) {
    for (size_t next = lex->offset; !at_end(lex) && belongs(pystr_next(lex->source, &next));) {
        lex->offset = next;
    }
}

static void count_lines(lexer *lex, size_t offset) {
    for (; lex->n_counted_bytes < offset; lex->n_counted_bytes++) {
        lex->vm->line += lex->source.string.ptr[lex->n_counted_bytes] == '\n';
    }
}

static void emit(lexer *lex, lex_kind kind, size_t begin, value literal) {
    count_lines(lex, begin);
    lex_token *token = vm_alloc(lex->vm, 1, sizeof *token);
    const str spelling = str_slice(lex->source.string, begin, lex->offset);
    *token = (lex_token){kind, lex->vm->line, spelling, literal, token};
    lex->last->next = token;
    lex->last = token;
}

/* Emits the text [begin, end), less the white space that the tag at `end` removes. */
static void emit_text(lexer *lex, size_t begin, size_t end) {
    const char *source = lex->source.string.ptr;
    value text = pystr_slice(lex->source, begin, end);
    if (end < lex->source.string.len && source[end + 2] != '+') {
        const size_t bare_end = begin + pystr_strip(lex->vm, text, OMITTED, SIDE_RIGHT).string.len;
        size_t line_begin = end;
        while (line_begin > bare_end && source[line_begin - 1] != '\n') {
            line_begin--;
        }
        if (source[end + 2] == '-') {
            text.string.len = bare_end - begin;
        } else if (source[end + 1] != '{' && (line_begin == 0 || source[line_begin - 1] == '\n')) {
            text.string.len = line_begin - begin;
        }
    }
    if (text.string.len > 0) {
        emit(lex, LEX_TEXT, begin, text);
    }
}

/* Takes `closer`, with the sign before it and the white space that it removes. */
static bool take_closer(lexer *lex, const char *closer, bool trims_newline) {
    const size_t begin = lex->offset;
    const bool strips = take(lex, "-");
    const bool keeps = !strips && trims_newline && take(lex, "+");
    if (!take(lex, closer)) {
        lex->offset = begin;
        return false;
    }
    if (strips) {
        skip_while(lex, pychar_is_space);
    } else if (trims_newline && !keeps) {
        take(lex, "\n");
    }
    return true;
}

static void take_opener(lexer *lex) {
    lex->offset += 2;
    lex->offset += peek(lex, 0) == '-' || peek(lex, 0) == '+';
}

/* Takes a whole tag that holds only `word`. */
static bool take_bare_tag(lexer *lex, const char *word, bool trims_newline) {
    const size_t begin = lex->offset;
    take_opener(lex);
    skip_while(lex, pychar_is_space);
    if (take(lex, word)) {
        skip_while(lex, pychar_is_space);
        if (take_closer(lex, "%}", trims_newline)) {
            return true;
        }
    }
    lex->offset = begin;
    return false;
}

static void lex_raw(lexer *lex) {
    const size_t begin = lex->offset;
    for (size_t from = begin;; from = lex->offset + 1) {
        const size_t end = lex->offset = str_find(lex->source.string, STR("{%"), from);
        if (end == SIZE_MAX) {
            vm_fail(lex->vm, "'raw' has no 'endraw'");
        }
        if (take_bare_tag(lex, "endraw", true)) {
            emit_text(lex, begin, end);
            return;
        }
    }
}

static void lex_comment(lexer *lex) {
    take_opener(lex);
    while (!take_closer(lex, "#}", true)) {
        if (at_end(lex)) {
            vm_fail(lex->vm, "a comment is not closed");
        }
        lex->offset++;
    }
}

static uint32_t take_code(lexer *lex, unsigned base, size_t min_digits, size_t max_digits) {
    uint32_t code = 0;
    size_t n_digits = 0;
    for (; n_digits < max_digits && pychar_digit_value(peek(lex, 0)) < base; n_digits++) {
        code = code * base + pychar_digit_value(peek(lex, 0));
        lex->offset++;
    }
    if (n_digits < min_digits) {
        vm_fail(lex->vm, "an escape in a string needs %zu hex digits", min_digits);
    }
    return code;
}

/* What follows a backslash. An unknown escape keeps its backslash, as in Python. */
static void lex_escape(lexer *lex, value *text) {
    static const char meanings[] = {
        ['a'] = '\a', ['b'] = '\b', ['f'] = '\f', ['n'] = '\n',  ['r'] = '\r',
        ['t'] = '\t', ['v'] = '\v', ['"'] = '"',  ['\''] = '\'', ['\\'] = '\\'};
    const uint8_t letter = peek(lex, 0);
    const size_t n_hex = letter == 'x' ? 2 : letter == 'u' ? 4 : letter == 'U' ? 8 : 0;
    uint32_t code = '\\';
    if (take(lex, "\n")) {
        return;
    }
    if (letter < sizeof meanings && meanings[letter] != 0) {
        code = (uint32_t)meanings[letter];
        lex->offset++;
    } else if (n_hex > 0) {
        lex->offset++;
        code = take_code(lex, 16, n_hex, n_hex);
    } else if (pychar_digit_value(letter) < 8) {
        code = take_code(lex, 8, 1, 3);
    } else if (letter == 'N') {
        vm_fail(lex->vm, "the escape \\N{name} is not supported: use \\u");
    }
    pystr_add_char(lex->vm, text, code, ORIGIN_TEMPLATE);
}

static value lex_string(lexer *lex) {
    const uint8_t quote = peek(lex, 0);
    value text = PYSTR("");
    for (lex->offset++; peek(lex, 0) != quote;) {
        if (at_end(lex)) {
            vm_fail(lex->vm, "a string is not closed");
        }
        if (take(lex, "\\")) {
            lex_escape(lex, &text);
        } else {
            pystr_append(lex->vm, &text, pystr_slice(lex->source, lex->offset, lex->offset + 1));
            lex->offset++;
        }
    }
    lex->offset++;
    return value_str(text.string);
}

static bool digit_at(const lexer *lex, size_t ahead, unsigned base) {
    return pychar_digit_value(peek(lex, ahead)) < base;
}

/* Takes `n_bytes` and the digits after them, and adds all but underscores to `text`. */
static void take_digits(lexer *lex, size_t n_bytes, unsigned base, value *text) {
    for (; n_bytes > 0 || digit_at(lex, peek(lex, 0) == '_', base); n_bytes -= n_bytes > 0) {
        take(lex, "_");
        pystr_add_char(lex->vm, text, peek(lex, 0), ORIGIN_TEMPLATE);
        lex->offset++;
    }
}

static value lex_based_number(lexer *lex, unsigned base) {
    value digits = PYSTR("");
    lex->offset += 2;
    take_digits(lex, 0, base, &digits);
    int64_t integer = 0;
    for (size_t i = 0; i < digits.string.len; i++) {
        if (__builtin_mul_overflow(integer, base, &integer)) {
            vm_fail(lex->vm, "a number is past 64 bits: %.*s", STR_ARG(digits.string));
        }
        integer += pychar_digit_value((uint8_t)digits.string.ptr[i]);
    }
    return value_int(integer);
}

static value lex_number(lexer *lex) {
    const int mark = peek(lex, 0) == '0' ? peek(lex, 1) | 0x20 : 0;
    const unsigned base = mark == 'x' ? 16 : mark == 'o' ? 8 : mark == 'b' ? 2 : 10;
    if (base != 10 && digit_at(lex, 2 + (peek(lex, 2) == '_'), base)) {
        return lex_based_number(lex, base);
    }
    const bool is_index = lex->source.string.ptr[lex->offset - 1] == '.'; /* as in rows.0.1 */
    value text = PYSTR("");
    take_digits(lex, 0, 10, &text);
    const size_t n_integer_bytes = text.string.len;
    if (!is_index && peek(lex, 0) == '.' && digit_at(lex, 1, 10)) {
        take_digits(lex, 1, 10, &text);
    }
    const size_t n_mark_bytes = 1 + (peek(lex, 1) == '+' || peek(lex, 1) == '-');
    if (!is_index && (peek(lex, 0) | 0x20) == 'e' && digit_at(lex, n_mark_bytes, 10)) {
        take_digits(lex, n_mark_bytes, 10, &text);
    }
    value number = text.string.len > n_integer_bytes ? value_float(0) : value_int(0);
    if (number.kind == VALUE_FLOAT) {
        json_read_double(text.string, &number.real);
    } else if (!json_read_int(text.string, &number.integer)) {
        number = (value){.kind = VALUE_BIGINT, .string = text.string};
    }
    return number;
}

static void lex_sign(lexer *lex) {
    static const char *const pairs[] = {"//", "**", "==", "!=", "<=", ">="};
    for (size_t i = 0; i < COUNT_OF(pairs); i++) {
        if (take(lex, pairs[i])) {
            return;
        }
    }
    const size_t begin = lex->offset;
    const uint32_t c = pystr_next(lex->source, &lex->offset);
    if (c == 0 || c > '~' || strchr("+-*/%~[](){}<>=.:|,", (int)c) == NULL) {
        vm_fail(lex->vm, "unexpected character '%.*s' (U+%04X)",
                STR_ARG(str_slice(lex->source.string, begin, lex->offset)), c);
    }
}

static void lex_word(lexer *lex) {
    const size_t begin = lex->offset;
    const uint8_t first = peek(lex, 0);
    count_lines(lex, begin);
    if (first == '"' || first == '\'') {
        emit(lex, LEX_STRING, begin, lex_string(lex));
        return;
    }
    if (digit_at(lex, 0, 10)) {
        emit(lex, LEX_NUMBER, begin, lex_number(lex));
        return;
    }
    skip_while(lex, pychar_is_word);
    const bool is_name = lex->offset > begin;
    if (!is_name) {
        lex_sign(lex);
    }
    emit(lex, is_name ? LEX_NAME : LEX_SIGN, begin, pystr_slice(lex->source, begin, lex->offset));
}

static void lex_tag(lexer *lex, bool is_print) {
    size_t begin = lex->offset;
    take_opener(lex);
    emit(lex, is_print ? LEX_PRINT_OPEN : LEX_TAG_OPEN, begin, OMITTED);
    size_t n_open_braces = 0;
    for (skip_while(lex, pychar_is_space); !at_end(lex); skip_while(lex, pychar_is_space)) {
        begin = lex->offset;
        if (n_open_braces == 0 && take_closer(lex, is_print ? "}}" : "%}", !is_print)) {
            emit(lex, is_print ? LEX_PRINT_CLOSE : LEX_TAG_CLOSE, begin, OMITTED);
            lex->last->spelling = is_print ? STR("}}") : STR("%}");
            return;
        }
        n_open_braces += peek(lex, 0) == '{';
        n_open_braces -= peek(lex, 0) == '}' && n_open_braces > 0;
        lex_word(lex);
    }
}

static bool at_opener(const lexer *lex) {
    const uint8_t second = peek(lex, 1);
    return peek(lex, 0) == '{' && (second == '{' || second == '%' || second == '#');
}

const lex_token *lex_template(jinja_vm *vm, str source) {
    lex_token head = {0};
    lexer lex = {.vm = vm, .source = normalise_newlines(vm, source), .last = &head};
    while (!at_end(&lex)) {
        const size_t begin = lex.offset;
        while (!at_end(&lex) && !at_opener(&lex)) {
            lex.offset++;
        }
        emit_text(&lex, begin, lex.offset);
        count_lines(&lex, lex.offset);
        const uint8_t kind = peek(&lex, 1);
        if (kind == '#') {
            lex_comment(&lex);
        } else if (kind == '%' && take_bare_tag(&lex, "raw", false)) {
            lex_raw(&lex);
        } else if (kind != 0) {
            lex_tag(&lex, kind == '{');
        }
    }
    emit(&lex, LEX_END, lex.offset, OMITTED);
    return head.next;
}
