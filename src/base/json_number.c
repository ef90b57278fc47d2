/* json_number.c: numbers as text. The C library rounds, but is never shown a decimal point,
 * which is the one thing that depends on the locale. */
#include "base/json.h"

#include <float.h>
#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

/* No double needs more digits to round correctly, given one more that stands for all the rest. */
enum { MAX_DIGITS = 768, MAX_EXPONENT = 1 << 30 };

static bool is_digit_at(str text, size_t i) {
    return i < text.len && text.ptr[i] >= '0' && text.ptr[i] <= '9';
}

bool json_read_int(str text, int64_t *out) {
    const bool negative = str_starts_with(text, STR("-"));
    int64_t integer = 0;
    size_t i = negative;
    do {
        if (!is_digit_at(text, i) || __builtin_mul_overflow(integer, 10, &integer) ||
            __builtin_add_overflow(integer, (text.ptr[i] - '0') * (negative ? -1 : 1), &integer)) {
            return false;
        }
    } while (++i < text.len);
    *out = integer;
    return true;
}

static int read_sign(str text, size_t *i) {
    if (*i < text.len && (text.ptr[*i] == '-' || text.ptr[*i] == '+')) {
        return text.ptr[(*i)++] == '-' ? -1 : 1;
    }
    return 1;
}

/* Adds the exponent that makes up the rest of the text, if there is a rest. */
static bool read_exponent(str text, size_t i, int64_t *exponent) {
    if (i == text.len) {
        return true;
    }
    const char mark = text.ptr[i++];
    const int sign = read_sign(text, &i);
    if ((mark != 'e' && mark != 'E') || i == text.len) {
        return false;
    }
    int64_t size = 0;
    for (; is_digit_at(text, i); i++) {
        size = size < MAX_EXPONENT ? size * 10 + (text.ptr[i] - '0') : size;
    }
    *exponent += sign * size;
    return i == text.len;
}

bool json_read_double(str text, double *out) {
    char digits[MAX_DIGITS + 32];
    size_t n_digits = 0;
    int64_t exponent = 0;
    bool past_point = false;
    bool inexact = false;
    size_t i = 0;
    const int sign = read_sign(text, &i);
    const size_t begin = i;
    for (; is_digit_at(text, i) || (i < text.len && text.ptr[i] == '.' && !past_point); i++) {
        if (text.ptr[i] == '.') {
            past_point = true;
            continue;
        }
        exponent -= past_point;
        if (n_digits == MAX_DIGITS) {
            inexact |= text.ptr[i] != '0';
            exponent++;
        } else if (n_digits > 0 || text.ptr[i] != '0') {
            digits[n_digits++] = text.ptr[i];
        }
    }
    if (i - begin == past_point || !read_exponent(text, i, &exponent)) {
        return false;
    }
    snprintf(digits + n_digits, sizeof digits - n_digits, "%de%" PRId64, inexact, exponent - 1);
    *out = sign * strtod(digits, NULL);
    return true;
}

typedef struct {
    uint64_t digits;
    int exponent; /* of the last digit */
} decimal;

static decimal round_to_digits(double real, int n_digits) {
    char text[64];
    snprintf(text, sizeof text, "%.*e", n_digits - 1, real);
    decimal d = {0};
    size_t i = 0;
    for (; text[i] != 'e'; i++) {
        if (text[i] >= '0' && text[i] <= '9') {
            d.digits = d.digits * 10 + (uint64_t)(text[i] - '0');
        }
    }
    d.exponent = (int)strtol(text + i + 1, NULL, 10) - (n_digits - 1);
    return d;
}

static double read_back(decimal d) {
    char text[64];
    snprintf(text, sizeof text, "%" PRIu64 "e%d", d.digits, d.exponent);
    return strtod(text, NULL);
}

static decimal shortest_decimal(double real) {
    decimal d = {0};
    for (int n_digits = real < DBL_MIN ? 1 : DBL_DIG; n_digits <= DBL_DECIMAL_DIG; n_digits++) {
        d = round_to_digits(real, n_digits);
        if (read_back(d) == real) {
            break;
        }
        /* Doubles lie further apart above a power of two, so the next decimal may still fit. */
        d.digits++;
        if (read_back(d) == real) {
            break;
        }
    }
    for (; d.digits != 0 && d.digits % 10 == 0; d.digits /= 10) {
        d.exponent++;
    }
    return d;
}

str json_format_double(double real, char out[JSON_DOUBLE_BYTES]) {
    static const char zeros[] = "000000000000000";
    if (!isfinite(real)) {
        return isnan(real) ? STR("nan") : real < 0 ? STR("-inf") : STR("inf");
    }
    const char *sign = signbit(real) ? "-" : "";
    const decimal d = shortest_decimal(fabs(real));
    char digits[21];
    const int n_digits = snprintf(digits, sizeof digits, "%" PRIu64, d.digits);
    const int point = n_digits + d.exponent;
    int n_bytes = 0;
    if (point > 16 || point < -3) {
        n_bytes = snprintf(out, JSON_DOUBLE_BYTES, "%s%c%s%se%+03d", sign, digits[0],
                           n_digits > 1 ? "." : "", digits + 1, point - 1);
    } else if (point <= 0) {
        n_bytes = snprintf(out, JSON_DOUBLE_BYTES, "%s0.%.*s%s", sign, -point, zeros, digits);
    } else if (point >= n_digits) {
        n_bytes = snprintf(out, JSON_DOUBLE_BYTES, "%s%s%.*s.0", sign, digits, d.exponent, zeros);
    } else {
        n_bytes =
            snprintf(out, JSON_DOUBLE_BYTES, "%s%.*s.%s", sign, point, digits, digits + point);
    }
    ASSERT(n_bytes < JSON_DOUBLE_BYTES);
    return (str){out, (size_t)n_bytes};
}
