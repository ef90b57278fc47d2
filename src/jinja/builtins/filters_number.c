/* filters_number.c: the filters that make or change a number. */
#include "jinja/builtins/builtin.h"

#include <math.h>

#include "base/json.h"
#include "jinja/python/python.h"
#include "jinja/python/str.h"

/* A number's spelling in lower case, without white space around it or underscores inside. */
static value plain_spelling(jinja_vm *vm, value s) {
    s = pystr_change_case(vm, pystr_strip(vm, s, OMITTED, SIDE_BOTH), CASE_LOWER);
    const bool is_misplaced = str_starts_with(s.string, STR("_")) ||
                              str_ends_with(s.string, STR("_")) ||
                              str_find(s.string, STR("__"), 0) != SIZE_MAX;
    return is_misplaced ? s : pystr_replace(vm, s, PYSTR("_"), PYSTR(""), -1);
}

static str without_sign(str text) {
    const bool has_sign = str_starts_with(text, STR("-")) || str_starts_with(text, STR("+"));
    return str_slice(text, has_sign, text.len);
}

static bool read_float(jinja_vm *vm, value v, double *out) {
    if (py_is_number(v)) {
        *out = py_as_float(vm, v);
        return true;
    }
    py_require_defined(vm, v);
    if (v.kind != VALUE_STRING) {
        return false;
    }
    const str text = plain_spelling(vm, v).string;
    const str word = without_sign(text);
    if (str_is(word, "inf") || str_is(word, "infinity") || str_is(word, "nan")) {
        *out = word.ptr[0] == 'n' ? NAN : text.ptr[0] == '-' ? -INFINITY : INFINITY;
        return true;
    }
    return json_read_double(text, out);
}

/* Undefined if the string is no integer in this base. */
static value read_integer(jinja_vm *vm, value s, int64_t base) {
    const str text = plain_spelling(vm, s).string;
    str digits = without_sign(text);
    const int mark = digits.len > 2 && digits.ptr[0] == '0' ? digits.ptr[1] : 0;
    const int64_t marked_base = mark == 'x' ? 16 : mark == 'o' ? 8 : mark == 'b' ? 2 : 10;
    base = base == 0 ? marked_base : base;
    digits = str_slice(digits, base == marked_base && base != 10 ? 2 : 0, digits.len);
    int64_t integer = 0;
    bool overflow = false;
    for (size_t i = 0; i < digits.len; i++) {
        const int64_t digit = pychar_digit_value((uint8_t)digits.ptr[i]);
        if (digit >= base || base > 36) {
            return (value){0};
        }
        overflow |= __builtin_mul_overflow(integer, base, &integer) ||
                    __builtin_add_overflow(integer, digit, &integer);
    }
    if (overflow && base != 10) {
        vm_fail(vm, "an integer is past 64 bits: %.*s", STR_ARG(text));
    }
    if (digits.len == 0) {
        return (value){0};
    }
    digits = pystr_strip(vm, value_str(digits), PYSTR("0"), SIDE_LEFT).string;
    const value size =
        overflow ? (value){.kind = VALUE_BIGINT, .string = digits} : value_int(integer);
    return with_origin(text.ptr[0] == '-' ? py_negate(vm, size) : size, pystr_least_trusted(s));
}

static value to_integer(const function_call *c) {
    value v = c->self;
    if (v.kind == VALUE_STRING) {
        v = read_integer(c->vm, v, py_as_int_or(c->vm, c->args[1], 10));
    }
    if (v.kind == VALUE_INT || v.kind == VALUE_BIGINT) {
        return v;
    }
    double real = 0;
    if (read_float(c->vm, c->self, &real) &&
        (isfinite(real) || (isinf(real) && v.kind == VALUE_FLOAT))) {
        return py_float_to_int(c->vm, real);
    }
    return call_argument_or(c, 0, value_int(0));
}

static value to_float(const function_call *c) {
    double real = 0;
    return read_float(c->vm, c->self, &real) ? value_float(real)
                                             : call_argument_or(c, 0, value_float(0));
}

static value absolute(const function_call *c) {
    const value v = c->self.kind == VALUE_BOOL ? value_int(c->self.boolean) : c->self;
    return signbit(py_as_float(c->vm, v)) ? py_negate(c->vm, v) : v;
}

/* To the nearest, ties to even, of the exact value. */
static value round_nearest(jinja_vm *vm, value v, int64_t n_decimals) {
    double real = py_as_float(vm, v);
    if (n_decimals < 0) {
        const double unit = pow(10, -(double)n_decimals);
        real = isinf(unit) ? 0 : nearbyint(real / unit) * unit;
        return v.kind == VALUE_FLOAT ? value_float(real) : py_float_to_int(vm, real);
    }
    if (v.kind != VALUE_FLOAT) {
        return v.kind == VALUE_BOOL ? value_int(v.boolean) : v;
    }
    json_read_double(py_float_text(vm, real, 'f', n_decimals, false).string, &real);
    return value_float(real);
}

static value round_number(const function_call *c) {
    const int64_t n_decimals = py_as_int_or(c->vm, c->args[0], 0);
    const str method = py_as_string(c->vm, call_argument_or(c, 1, PYSTR("common"))).string;
    if (str_is(method, "common")) {
        return round_nearest(c->vm, c->self, n_decimals);
    }
    if (!str_is(method, "ceil") && !str_is(method, "floor")) {
        vm_fail(c->vm, "'round' has the methods common, ceil and floor, not '%.*s'",
                STR_ARG(method));
    }
    const double scale = pow(10, (double)n_decimals);
    const double scaled = py_as_float(c->vm, c->self) * scale;
    /* Adding 0 drops the sign of a zero, as Python's integers do. */
    return value_float(((str_is(method, "ceil") ? ceil(scaled) : floor(scaled)) + 0.0) / scale);
}

static value file_size(const function_call *c) {
    static const char *const units[2][8] = {
        {"kB", "MB", "GB", "TB", "PB", "EB", "ZB", "YB"},
        {"KiB", "MiB", "GiB", "TiB", "PiB", "EiB", "ZiB", "YiB"}};
    const bool is_binary = py_truth(c->args[0]);
    const double base = is_binary ? 1024 : 1000;
    double size = 0;
    if (!read_float(c->vm, c->self, &size)) {
        py_wrong_type(c->vm, c->self, "a number");
    }
    if (size < base) {
        const value unit = size == 1 ? PYSTR(" Byte") : PYSTR(" Bytes");
        return py_binary(c->vm, OP_CONCAT, py_float_to_int(c->vm, size), unit);
    }
    size_t i = 0;
    while (i + 1 < COUNT_OF(units[0]) && size >= pow(base, (double)i + 2)) {
        i++;
    }
    const value parts = vm_pair(c->vm, value_float(base * size / pow(base, (double)i + 2)),
                                value_text(units[is_binary][i]));
    return py_percent_format(c->vm, PYSTR("%.1f %s"), parts);
}

const builtin builtin_number_filters[] = {
    {"int", to_integer, 0, {"default", "base"}, 0},
    {"float", to_float, 0, {"default"}, 0},
    {"abs", absolute, 0, {0}, 0},
    {"round", round_number, 0, {"precision", "method"}, 0},
    {"filesizeformat", file_size, 0, {"binary"}, 0},
    {0},
};
