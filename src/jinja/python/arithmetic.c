/* arithmetic.c: the arithmetic operators, on numbers, strings and lists. */
#include "jinja/python/python.h"

#include <math.h>

#include "jinja/python/str.h"

static int64_t integer_power(int64_t base, int64_t exponent, bool *overflow) {
    int64_t power = 1;
    for (; exponent > 0; exponent /= 2) {
        *overflow |= exponent % 2 == 1 && __builtin_mul_overflow(power, base, &power);
        *overflow |= exponent > 1 && __builtin_mul_overflow(base, base, &base);
    }
    return power;
}

static value integer_binary(jinja_vm *vm, py_operator op, int64_t a, int64_t b) {
    int64_t result = 0;
    bool overflow = false;
    if (op == OP_ADD) {
        overflow = __builtin_add_overflow(a, b, &result);
    } else if (op == OP_SUBTRACT) {
        overflow = __builtin_sub_overflow(a, b, &result);
    } else if (op == OP_MULTIPLY || (op == OP_FLOOR_DIVIDE && b == -1)) {
        overflow = __builtin_mul_overflow(a, b, &result);
    } else if (op == OP_POWER) {
        result = integer_power(a, b, &overflow);
    } else if (b == 0) {
        vm_fail(vm, "division by zero");
    } else if (b != -1) {
        /* C rounds a quotient towards zero, and Python down. */
        const bool rounded_up = a % b != 0 && (a < 0) != (b < 0);
        result = op == OP_MODULO ? a % b + (rounded_up ? b : 0) : a / b - rounded_up;
    }
    if (overflow) {
        vm_fail(vm, "an integer result is past 64 bits");
    }
    return value_int(result);
}

static double float_binary(jinja_vm *vm, py_operator op, double a, double b) {
    if (op <= OP_MULTIPLY) {
        return op == OP_ADD ? a + b : op == OP_SUBTRACT ? a - b : a * b;
    }
    if (op == OP_POWER ? a == 0 && b < 0 : b == 0) {
        vm_fail(vm, "division by zero");
    }
    if (op == OP_POWER || op == OP_DIVIDE) {
        return op == OP_POWER ? pow(a, b) : a / b;
    }
    const double remainder = fmod(a, b);
    const bool rounded_up = remainder != 0 && (remainder < 0) != (b < 0);
    if (op == OP_MODULO) {
        return rounded_up ? remainder + b : copysign(remainder, b);
    }
    return copysign(round((a - remainder) / b - rounded_up), a / b);
}

static value number_binary(jinja_vm *vm, py_operator op, value left, value right) {
    if (left.kind == VALUE_FLOAT || right.kind == VALUE_FLOAT || op == OP_DIVIDE ||
        (op == OP_POWER && py_as_float(vm, right) < 0)) {
        return value_float(float_binary(vm, op, py_as_float(vm, left), py_as_float(vm, right)));
    }
    return integer_binary(vm, op, py_as_int(vm, left), py_as_int(vm, right));
}

static value add_strings(jinja_vm *vm, value left, value right) {
    if (left.flavor != FLAVOR_MARKUP && right.flavor != FLAVOR_MARKUP) {
        return pystr_concat(vm, left, right);
    }
    const value sum = pystr_concat(vm, pystr_escape(vm, left), pystr_escape(vm, right));
    return with_flavor(sum, FLAVOR_MARKUP);
}

/* The first `n_kept` items of `list`, then `tail` repeated. */
static value extend_list(jinja_vm *vm, value list, size_t n_kept, value tail, int64_t n_times) {
    const value out = vm_slice(vm, list, 0, n_kept);
    for (; n_times > 0 && value_count(tail) > 0; n_times--) {
        for (size_t i = 0; i < value_count(tail); i++) {
            vm_push(vm, out, value_at(tail, i));
        }
    }
    return with_flavor(out, py_is_tuple(list) ? FLAVOR_TUPLE : FLAVOR_PLAIN);
}

static bool is_repeatable(value v) {
    return v.kind == VALUE_STRING || py_is_indexable(v);
}

static value repeat(jinja_vm *vm, value v, int64_t n_times) {
    if (v.kind == VALUE_LIST) {
        return extend_list(vm, v, 0, v, n_times);
    }
    value out = with_flavor(PYSTR(""), v.flavor);
    pystr_add_repeated(vm, &out, v, n_times);
    return out;
}

value py_binary(jinja_vm *vm, py_operator op, value left, value right) {
    static const char *const spellings[] = {"+", "-", "*", "/", "//", "%", "**"};
    if (op == OP_CONCAT) {
        return pystr_concat(vm, py_str(vm, left), py_str(vm, right));
    }
    if (py_is_number(left) && py_is_number(right)) {
        return number_binary(vm, op, left, right);
    }
    if (op == OP_ADD && left.kind == VALUE_STRING && right.kind == VALUE_STRING) {
        return add_strings(vm, left, right);
    }
    if (op == OP_ADD && py_is_indexable(left) && py_is_indexable(right) &&
        py_is_tuple(left) == py_is_tuple(right)) {
        return extend_list(vm, left, value_count(left), right, 1);
    }
    if (op == OP_MULTIPLY && is_repeatable(left) && py_is_integer(right)) {
        return repeat(vm, left, py_as_int(vm, right));
    }
    if (op == OP_MULTIPLY && is_repeatable(right) && py_is_integer(left)) {
        return repeat(vm, right, py_as_int(vm, left));
    }
    if (op == OP_MODULO && left.kind == VALUE_STRING) {
        return py_percent_format(vm, left, right);
    }
    py_require_defined(vm, left);
    py_require_defined(vm, right);
    vm_fail(vm, "cannot compute '%s' %s '%s'", py_type_name(left), spellings[op],
            py_type_name(right));
}

value py_negate(jinja_vm *vm, value v) {
    if (v.kind == VALUE_BIGINT) {
        v.string = v.string.ptr[0] == '-' ? str_slice(v.string, 1, v.string.len)
                                          : pystr_concat(vm, PYSTR("-"), py_str(vm, v)).string;
        return v;
    }
    if (v.kind == VALUE_FLOAT) {
        return value_float(-v.real);
    }
    return integer_binary(vm, OP_SUBTRACT, 0, py_as_int(vm, v));
}

value py_float_to_int(jinja_vm *vm, double real) {
    if (!isfinite(real)) {
        vm_fail(vm, "cannot convert %f to an integer", real);
    }
    if (real >= -0x1p63 && real < 0x1p63) {
        return value_int((int64_t)real);
    }
    return (value){.kind = VALUE_BIGINT, .string = py_float_text(vm, real, 'f', 0, false).string};
}
