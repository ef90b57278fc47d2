/* format.c: `format % values` and `format.format(values)`. */
#include "jinja/python/python.h"

#include <math.h>
#include <stdio.h>

#include "base/json.h"
#include "jinja/python/str.h"

enum { MAX_PRECISION = 400, MAX_FLOAT_BYTES = 2 * MAX_PRECISION, DEFAULT_PRECISION = 6 };

typedef struct {
    value fill;
    char align; /* one of <>^= or 0 */
    char sign;  /* one of +- and space, or 0 */
    char grouping;
    char type;
    bool alternate;
    int64_t width;
    int64_t precision; /* negative if none */
    int64_t min_digits;
} field_spec;

typedef struct {
    jinja_vm *vm;
    value text;
    size_t offset;
    value positional;
    value named;
    size_t n_used; /* of `positional`, by fields that give no index */
} formatter;

static bool is_one_of(char c, const char *set) {
    return c != 0 && strchr(set, c) != NULL;
}

/* Takes the next character if it is in `set`; otherwise returns 0. */
static char take(formatter *f, const char *set) {
    if (f->offset < f->text.string.len && is_one_of(f->text.string.ptr[f->offset], set)) {
        return f->text.string.ptr[f->offset++];
    }
    return 0;
}

static value take_until(formatter *f, const char *set) {
    const size_t begin = f->offset;
    while (f->offset < f->text.string.len && !is_one_of(f->text.string.ptr[f->offset], set)) {
        f->offset++;
    }
    return with_flavor(pystr_slice(f->text, begin, f->offset), FLAVOR_PLAIN);
}

static _Noreturn void fail_format(formatter *f, const char *problem) {
    vm_fail(f->vm, "%s the format '%.*s'", problem, STR_ARG(f->text.string));
}

static int64_t take_number(formatter *f) {
    int64_t number = 0;
    for (char digit = take(f, "0123456789"); digit != 0; digit = take(f, "0123456789")) {
        number = number * 10 + (digit - '0');
        if (number > INT32_MAX) {
            fail_format(f, "too large a number in");
        }
    }
    return number;
}

static value positional_at(formatter *f, size_t index) {
    if (index >= value_count(f->positional)) {
        fail_format(f, "too few values for");
    }
    return value_at(f->positional, index);
}

static value named_value(formatter *f, value name) {
    const size_t index = value_find_key(f->named, name);
    if (index == SIZE_MAX) {
        vm_fail(f->vm, "no value named '%.*s' for a format", STR_ARG(name.string));
    }
    return value_at(f->named, index);
}

value py_float_text(jinja_vm *vm, double real, char type, int64_t precision, bool alternate) {
    if (precision > MAX_PRECISION) {
        vm_fail(vm, "a precision of more than %d digits", MAX_PRECISION);
    }
    char format[8];
    snprintf(format, sizeof format, "%%%s.*%c", alternate ? "#" : "", type);
    char text[MAX_FLOAT_BYTES];
    snprintf(text, sizeof text, format, (int)precision, real);
    size_t n_bytes = 0;
    for (size_t i = 0; text[i] != 0; i++) {
        if (pychar_digit_value((uint8_t)text[i]) < 36 || is_one_of(text[i], "+-")) {
            text[n_bytes++] = text[i];
        } else if (n_bytes == 0 || text[n_bytes - 1] != '.') {
            text[n_bytes++] = '.'; /* whatever the locale's decimal point is */
        }
    }
    return pystr_copy(vm, (str){text, n_bytes}, ORIGIN_TEMPLATE);
}

static value align_field(jinja_vm *vm, value prefix, value body, const field_spec *spec) {
    const int64_t length = (int64_t)(pystr_length(vm, prefix) + pystr_length(vm, body));
    const int64_t n_fills = spec->width > length ? spec->width - length : 0;
    const int64_t n_after = spec->align == '<'   ? n_fills
                            : spec->align == '^' ? (n_fills + 1) / 2
                                                 : 0;
    value out = spec->align == '=' ? prefix : PYSTR("");
    pystr_add_repeated(vm, &out, spec->fill, n_fills - n_after);
    pystr_append(vm, &out, spec->align == '=' ? PYSTR("") : prefix);
    pystr_append(vm, &out, body);
    pystr_add_repeated(vm, &out, spec->fill, n_after);
    return out;
}

static value format_text(jinja_vm *vm, value s, const field_spec *spec) {
    if (spec->precision >= 0) {
        s = pystr_slice(s, 0, pystr_offset(vm, s, spec->precision));
    }
    return align_field(vm, PYSTR(""), s, spec);
}

static value integer_digits(jinja_vm *vm, value v, char type) {
    if (v.kind == VALUE_BIGINT && type == 'd') {
        return pystr_strip(vm, py_str(vm, v), PYSTR("-"), SIDE_LEFT);
    }
    const int64_t integer = py_as_int(vm, v);
    const unsigned base = type == 'd' ? 10 : type == 'o' ? 8 : type == 'b' ? 2 : 16;
    const char *digits = type == 'X' ? "0123456789ABCDEF" : "0123456789abcdef";
    char text[64];
    size_t begin = sizeof text;
    uint64_t rest = integer < 0 ? -(uint64_t)integer : (uint64_t)integer;
    do {
        text[--begin] = digits[rest % base];
        rest /= base;
    } while (rest > 0);
    return pystr_copy(vm, (str){text + begin, sizeof text - begin}, v.origin);
}

static value float_digits(jinja_vm *vm, double size, const field_spec *spec) {
    const int64_t precision = spec->precision < 0 ? DEFAULT_PRECISION : spec->precision;
    if (spec->type == '%') {
        return pystr_concat(vm, py_float_text(vm, size * 100, 'f', precision, false), PYSTR("%"));
    }
    if (spec->type != 0) {
        return py_float_text(vm, size, spec->type, precision, spec->alternate);
    }
    if (spec->precision >= 0) {
        json_read_double(py_float_text(vm, size, 'g', precision, false).string, &size);
        if (size >= pow(10, (double)precision - 1)) {
            return py_float_text(vm, size, 'e', precision - (precision > 0), false);
        }
    }
    return py_str(vm, value_float(size));
}

static value group_digits(jinja_vm *vm, value digits, const field_spec *spec) {
    const bool is_decimal = !is_one_of(spec->type, "boxX");
    size_t n_digits = 0;
    while (n_digits < digits.string.len &&
           pychar_digit_value((uint8_t)digits.string.ptr[n_digits]) < (is_decimal ? 10 : 16)) {
        n_digits++;
    }
    value out = PYSTR("");
    for (size_t i = 0; i < digits.string.len; i++) {
        if (i > 0 && i < n_digits && (n_digits - i) % (is_decimal ? 3 : 4) == 0) {
            pystr_add_char(vm, &out, (uint32_t)spec->grouping, digits.origin);
        }
        pystr_append(vm, &out, pystr_slice(digits, i, i + 1));
    }
    return out;
}

static value format_number(jinja_vm *vm, value v, const field_spec *spec) {
    const double real = py_as_float(vm, v);
    value prefix = PYSTR("");
    if (spec->type == 'c') {
        const int64_t code = py_as_int(vm, v);
        pystr_add_char(vm, &prefix, code >= 0 && code <= INT32_MAX ? (uint32_t)code : UINT32_MAX,
                       v.origin);
        return align_field(vm, PYSTR(""), prefix, spec);
    }
    const bool is_integer = is_one_of(spec->type, "bdoxX");
    value digits =
        is_integer ? integer_digits(vm, v, spec->type) : float_digits(vm, fabs(real), spec);
    digits = pystr_pad(vm, digits, is_integer ? spec->min_digits : 0, PYSTR("0"), SIDE_LEFT);
    if (spec->grouping != 0) {
        digits = group_digits(vm, digits, spec);
    }
    const bool is_negative = signbit(real) && !isnan(real);
    if (is_negative || is_one_of(spec->sign, "+ ")) {
        pystr_add_char(vm, &prefix, is_negative ? '-' : (uint32_t)spec->sign, v.origin);
    }
    if (spec->alternate && is_integer && spec->type != 'd') {
        pystr_add(vm, &prefix, (str){(char[]){'0', spec->type}, 2}, v.origin);
    }
    return align_field(vm, prefix, digits, spec);
}

/* Markup escapes what is put into it. */
static value finish_field(const formatter *f, value field, value source) {
    const bool escapes = f->text.flavor == FLAVOR_MARKUP && source.flavor != FLAVOR_MARKUP;
    return escapes ? pystr_escape(f->vm, field) : field;
}

static int64_t take_percent_number(formatter *f) {
    return take(f, "*") ? py_as_int(f->vm, positional_at(f, f->n_used++)) : take_number(f);
}

static field_spec take_percent_spec(formatter *f) {
    field_spec spec = {.align = '>', .precision = -1};
    bool zeros = false;
    for (char flag = take(f, "-+ #0"); flag != 0; flag = take(f, "-+ #0")) {
        spec.align = flag == '-' ? '<' : spec.align;
        spec.sign = flag == '+' || (flag == ' ' && spec.sign == 0) ? flag : spec.sign;
        spec.alternate |= flag == '#';
        zeros |= flag == '0';
    }
    spec.width = take_percent_number(f);
    if (spec.width < 0) {
        spec.align = '<';
        spec.width = py_negate(f->vm, value_int(spec.width)).integer;
    }
    if (take(f, ".")) {
        spec.precision = spec.min_digits = take_percent_number(f);
    }
    take(f, "hlL");
    spec.type = take(f, "srdiuoxXeEfFgGc");
    if (spec.type == 0) {
        fail_format(f, "an unknown conversion in");
    }
    spec.type = is_one_of(spec.type, "iu") ? 'd' : spec.type;
    zeros &= spec.align == '>' && !is_one_of(spec.type, "src");
    spec.align = zeros ? '=' : spec.align;
    spec.fill = zeros ? PYSTR("0") : PYSTR(" ");
    return spec;
}

static value percent_field(formatter *f) {
    jinja_vm *vm = f->vm;
    value v = OMITTED;
    if (take(f, "(")) {
        v = named_value(f, take_until(f, ")"));
        take(f, ")");
    }
    const field_spec spec = take_percent_spec(f);
    v = is_given(v) ? v : positional_at(f, f->n_used++);
    if (is_one_of(spec.type, "sr") || (spec.type == 'c' && v.kind == VALUE_STRING)) {
        const value text = spec.type == 'r' ? py_repr(vm, v) : py_str(vm, v);
        return finish_field(f, format_text(vm, text, &spec), v);
    }
    const bool truncates = spec.type == 'd' && v.kind == VALUE_FLOAT;
    return format_number(vm, truncates ? py_float_to_int(vm, v.real) : v, &spec);
}

value py_percent_format(jinja_vm *vm, value format, value arguments) {
    formatter f = {.vm = vm, .text = format, .positional = arguments, .named = arguments};
    if (!py_is_tuple(arguments)) {
        f.positional = vm_list(vm);
        vm_push(vm, f.positional, arguments);
    }
    value out = take_until(&f, "%");
    while (take(&f, "%")) {
        pystr_append(vm, &out,
                     take(&f, "%") ? pystr_slice(format, f.offset - 1, f.offset)
                                   : percent_field(&f));
        pystr_append(vm, &out, take_until(&f, "%"));
    }
    /* Python lets anything with items go unused, as it might be a mapping. */
    const bool may_go_unused = arguments.kind == VALUE_DICT || arguments.kind == VALUE_UNDEFINED ||
                               arguments.flavor == FLAVOR_RANGE ||
                               (py_is_indexable(arguments) && !py_is_tuple(arguments));
    if (f.n_used < value_count(f.positional) && !may_go_unused) {
        fail_format(&f, "too many values for");
    }
    return with_flavor(out, format.flavor);
}

static field_spec parse_brace_spec(jinja_vm *vm, value text, bool is_number) {
    formatter f = {.vm = vm, .text = text, .offset = pystr_offset(vm, text, 1)};
    field_spec spec = {.fill = pystr_slice(text, 0, f.offset), .precision = -1};
    spec.align = take(&f, "<>^=");
    const bool has_fill = spec.align != 0;
    if (!has_fill) {
        f.offset = 0;
        spec.fill = PYSTR(" ");
        spec.align = take(&f, "<>^=");
    }
    spec.sign = take(&f, "+- ");
    spec.alternate = take(&f, "#") != 0;
    const bool zeros = !has_fill && take(&f, "0");
    spec.fill = zeros ? PYSTR("0") : spec.fill;
    if (spec.align == 0) {
        spec.align = !is_number ? '<' : zeros ? '=' : '>';
    }
    spec.width = take_number(&f);
    spec.grouping = take(&f, ",_");
    if (take(&f, ".")) {
        spec.precision = take_number(&f);
    }
    spec.type = take(&f, is_number ? "bcdoxXeEfFgG%" : "s");
    if (f.offset < text.string.len) {
        fail_format(&f, "cannot apply");
    }
    return spec;
}

static value index_or_name(value text) {
    int64_t index = 0;
    return json_read_int(text.string, &index) ? value_int(index) : text;
}

static value take_field_value(formatter *f) {
    const value name = index_or_name(take_until(f, ".[!:}"));
    value v = name.kind == VALUE_INT ? positional_at(f, (size_t)name.integer)
              : name.string.len == 0 ? positional_at(f, f->n_used++)
                                     : named_value(f, name);
    for (char mark = take(f, ".["); mark != 0; mark = take(f, ".[")) {
        if (mark == '.') {
            v = py_dot(f->vm, v, take_until(f, ".[!:}"));
        } else {
            v = py_subscript(f->vm, v, index_or_name(take_until(f, "]")));
            take(f, "]");
        }
    }
    if (take(f, "!")) {
        return take(f, "sr") == 'r' ? py_repr(f->vm, v) : py_str(f->vm, v);
    }
    return v;
}

/* What follows an opening brace. */
static value brace_field(formatter *f) {
    jinja_vm *vm = f->vm;
    vm_enter(vm);
    const value v = take_field_value(f);
    value spec_text = take(f, ":") ? take_until(f, "{}") : PYSTR("");
    while (take(f, "{")) {
        pystr_append(vm, &spec_text, brace_field(f));
        pystr_append(vm, &spec_text, take_until(f, "{}"));
    }
    if (!take(f, "}")) {
        fail_format(f, "an unclosed '{' in");
    }
    vm_leave(vm);
    if (spec_text.string.len == 0) {
        return finish_field(f, py_str(vm, v), v);
    }
    field_spec spec = parse_brace_spec(vm, spec_text, py_is_number(v));
    if (!py_is_number(v)) {
        return finish_field(f, format_text(vm, py_as_string(vm, v), &spec), v);
    }
    spec.type = spec.type == 0 && v.kind != VALUE_FLOAT ? 'd' : spec.type;
    return finish_field(f, format_number(vm, v, &spec), v);
}

value py_brace_format(jinja_vm *vm, value format, value positional, value named) {
    formatter f = {.vm = vm, .text = format, .positional = positional, .named = named};
    value out = take_until(&f, "{}");
    for (char brace = take(&f, "{}"); brace != 0; brace = take(&f, "{}")) {
        if (take(&f, brace == '{' ? "{" : "}")) {
            pystr_append(vm, &out, pystr_slice(format, f.offset - 1, f.offset));
        } else if (brace == '{') {
            pystr_append(vm, &out, brace_field(&f));
        } else {
            fail_format(&f, "a single '}' in");
        }
        pystr_append(vm, &out, take_until(&f, "{}"));
    }
    return with_flavor(out, format.flavor);
}
