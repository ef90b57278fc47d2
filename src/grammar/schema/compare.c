/* compare.c: exact arithmetic on JSON numbers, and deep equality. */
#include "grammar/schema/compare.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>

#include "base/json.h"

enum { MAX_EXACT_DIGITS = 36, BYTES_PER_STEP = 32 };

static double as_double(value number) {
    double real = 0;
    value_to_double(number, &real);
    return real;
}

static value rounded_if_long(value number) {
    const bool is_long = number.kind == VALUE_BIGINT && number.string.len > MAX_EXACT_DIGITS;
    return is_long ? value_float(as_double(number)) : number;
}

decimal schema_decimal(value number) {
    char buffer[JSON_DOUBLE_BYTES];
    number = rounded_if_long(number);
    if (number.kind == VALUE_INT) {
        snprintf(buffer, sizeof buffer, "%" PRId64, number.integer);
    }
    const str text = number.kind == VALUE_INT      ? str_from(buffer)
                     : number.kind == VALUE_BIGINT ? number.string
                                                   : json_format_double(number.real, buffer);
    decimal d = {0};
    size_t at = 0;
    for (bool is_fraction = false; at < text.len && text.ptr[at] != 'e'; at++) {
        is_fraction |= text.ptr[at] == '.';
        if (text.ptr[at] >= '0' && text.ptr[at] <= '9') {
            d.digits = d.digits * 10 + (text.ptr[at] - '0');
            d.exponent -= is_fraction;
        }
    }
    double exponent = 0;
    json_read_double(str_slice(text, size_min(at + 1, text.len), text.len), &exponent);
    for (d.exponent += (int)exponent; d.digits != 0 && d.digits % 10 == 0; d.exponent++) {
        d.digits /= 10;
    }
    return d;
}

bool schema_is_multiple(value number, value step) {
    const decimal n = schema_decimal(number), s = schema_decimal(step);
    if (n.digits == 0 || s.digits == 0 || n.exponent < s.exponent) {
        return as_double(number) == 0;
    }
    fixed rest = n.digits % s.digits;
    for (int exponent = s.exponent; exponent < n.exponent && rest != 0; exponent++) {
        rest = rest * 10 % s.digits;
    }
    return rest == 0;
}

/* Of a number below 1e37, rounded towards 0. */
static fixed whole_part(value number) {
    if (number.kind != VALUE_BIGINT) {
        return number.kind == VALUE_INT ? number.integer : (fixed)number.real;
    }
    str text = number.string;
    const int sign = str_strip_prefix(&text, "-") ? -1 : 1;
    fixed whole = 0;
    for (size_t i = 0; i < text.len; i++) {
        whole = whole * 10 + (text.ptr[i] - '0');
    }
    return sign * whole;
}

int schema_compare_numbers(value a, value b) {
    const double x = as_double(a), y = as_double(b);
    if (x != y || fabs(x) > 1e36) {
        return (x > y) - (x < y);
    }
    const fixed m = whole_part(a), n = whole_part(b);
    return (m > n) - (m < n);
}

static size_t cost_of(value v) {
    const bool is_text = v.kind == VALUE_STRING || v.kind == VALUE_BIGINT;
    return 1 + (is_text ? v.string.len / BYTES_PER_STEP : 0);
}

bool schema_values_equal(value a, value b, size_t *n_steps) {
    *n_steps += cost_of(a);
    if (schema_is_number(a) && schema_is_number(b)) {
        *n_steps += cost_of(b);
        return schema_compare_numbers(a, b) == 0;
    }
    if (a.kind != b.kind) {
        return false;
    }
    if (a.kind == VALUE_BOOL || a.kind == VALUE_STRING) {
        return a.kind == VALUE_BOOL ? a.boolean == b.boolean : str_equal(a.string, b.string);
    }
    bool is_equal = value_count(a) == value_count(b);
    for (size_t i = 0; i < value_count(a) && is_equal; i++) {
        const size_t place = a.kind == VALUE_DICT ? value_find_key(b, value_key_at(a, i)) : i;
        *n_steps += a.kind == VALUE_DICT ? cost_of(value_key_at(a, i)) : 0;
        is_equal = schema_values_equal(value_at(a, i), value_at(b, place), n_steps);
    }
    return is_equal;
}

uint64_t schema_hash_value(value v, size_t *n_steps) {
    *n_steps += cost_of(v);
    if (schema_is_number(v)) {
        const double real = as_double(v) + 0.0; /* which makes -0 into 0 */
        return str_hash((str){(const char *)&real, sizeof real});
    }
    if (v.kind == VALUE_STRING) {
        return str_hash(v.string);
    }
    uint64_t sum = 2 * (uint64_t)v.kind + (v.kind == VALUE_BOOL && v.boolean);
    for (size_t i = 0; i < value_count(v); i++) {
        const uint64_t pair[] = {
            v.kind == VALUE_DICT ? schema_hash_value(value_key_at(v, i), n_steps) : i,
            schema_hash_value(value_at(v, i), n_steps)};
        sum += str_hash((str){(const char *)pair, sizeof pair});
    }
    return sum;
}
