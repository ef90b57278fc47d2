/* number.c: numbers between bounds, digit by digit.
 *
 * Bounds become inclusive and fixed-point, with so few places that a double keeps them all: so a
 * number that is inside them as text is still inside them once it has been read. */
#include <math.h>

#include "sample/schema/writer.h"

typedef __int128 fixed;

enum {
    MAX_WHOLE_DIGITS = 19,
    EXACT_DIGITS = 15,
    MAX_LISTED_MULTIPLES = 1000,
};

/* From here on, a bound has no places left among its exact digits. */
static const double MAX_FRACTIONAL_BOUND = 1e15;

typedef struct {
    const char *keyword;
    int sign; /* 1 for a lower bound */
    bool is_exclusive;
    const char *flag; /* in draft 4, a boolean that makes it exclusive */
} bound_kind;

static const bound_kind BOUNDS[] = {
    {"minimum", 1, false, "exclusiveMinimum"},
    {"maximum", -1, false, "exclusiveMaximum"},
    {"exclusiveMinimum", 1, true, ""},
    {"exclusiveMaximum", -1, true, ""},
};

static bool is_exclusive(value schema, const bound_kind *kind) {
    const value flag = value_get(schema, kind->flag);
    return kind->is_exclusive || (flag.kind == VALUE_BOOL && flag.boolean);
}

bool schema_allows_number(const conjunction *c, double number) {
    for (size_t i = 0; i < c->count; i++) {
        for (const bound_kind *kind = BOUNDS; kind < BOUNDS + COUNT_OF(BOUNDS); kind++) {
            double bound = 0;
            if (value_to_double(value_get(c->parts[i], kind->keyword), &bound) &&
                (number == bound ? is_exclusive(c->parts[i], kind)
                                 : kind->sign * number < kind->sign * bound)) {
                return false;
            }
        }
    }
    return true;
}

static fixed power_of_ten(size_t exponent) {
    fixed power = 1;
    while (exponent-- > 0) {
        power *= 10;
    }
    return power;
}

/* The lowest fixed-point number that `sign` times the bound allows. */
static fixed lowest_allowed(value bound, int sign, bool is_strict, fixed one) {
    if (bound.kind == VALUE_INT) {
        return (fixed)bound.integer * sign * one + is_strict;
    }
    double real = 0;
    value_to_double(bound, &real);
    real = fmin(fmax(real * sign, -2e19), 2e19);
    if (real == floor(real)) {
        return (fixed)real * one + is_strict;
    }
    if (fabs(real) >= MAX_FRACTIONAL_BOUND) {
        return (fixed)ceil(real) * one;
    }
    fixed lowest = (fixed)(real * (double)one) - 2;
    while (is_strict ? (double)lowest / (double)one <= real : (double)lowest / (double)one < real) {
        lowest++;
    }
    return lowest;
}

/* The digits before the point of the largest bound; SIZE_MAX if there is no bound. */
static size_t count_whole_digits(const conjunction *c) {
    double largest = -1;
    for (size_t i = 0; i < c->count; i++) {
        for (const bound_kind *kind = BOUNDS; kind < BOUNDS + COUNT_OF(BOUNDS); kind++) {
            double bound = 0;
            if (value_to_double(value_get(c->parts[i], kind->keyword), &bound)) {
                /* A bound of 1e308 stands for none, and must not cost the fraction. */
                largest = fmax(largest, fabs(bound) < MAX_FRACTIONAL_BOUND ? fabs(bound) : 0);
            }
        }
    }
    size_t n_digits = 1;
    while (largest >= (double)power_of_ten(n_digits)) {
        n_digits++;
    }
    return largest < 0 ? SIZE_MAX : n_digits;
}

static void write_free_digits(strbuf *to, size_t n_left, size_t n_places) {
    if (n_left > n_places) {
        strbuf_printf(to, " [0-9]{%zu}", n_left - n_places);
    }
    if (n_left >= n_places && n_places > 0) {
        strbuf_printf(to, " ( \".\" [0-9]{1,%zu} )?", n_places);
    } else if (n_left < n_places && n_left > 0) {
        strbuf_printf(to, " [0-9]{0,%zu}", n_left);
    }
}

/* The last `n_left` digits, from `low` to `high`. Zeros at the end of a fraction may be left out.
 */
static void write_digits(strbuf *to, fixed low, fixed high, size_t n_left, size_t n_places) {
    if (n_left == 0 || (low == 0 && high == power_of_ten(n_left) - 1)) {
        write_free_digits(to, n_left, n_places);
        return;
    }
    const fixed unit = power_of_ten(n_left - 1);
    strbuf_add(to, n_left == n_places ? STR(" ( \".\" (") : STR(" ( ("));
    for (fixed from = low; from <= high;) {
        const bool is_whole = from % unit == 0 && high - from >= unit - 1;
        const fixed end = is_whole ? (high + 1) / unit * unit : (from / unit + 1) * unit;
        const fixed last = end - 1 < high ? end - 1 : high;
        strbuf_printf(to, "%s [%d-%d]", from > low ? " |" : "", (int)(from / unit),
                      (int)(last / unit));
        write_digits(to, from % unit, last % unit, n_left - 1, n_places);
        from = last + 1;
    }
    strbuf_add(to, n_left <= n_places && low == 0 ? STR(" ) )?") : STR(" ) )"));
}

/* One choice for each length, but one for all the lengths that are not cut by a bound. */
static void write_magnitudes(strbuf *to, fixed low, fixed high, size_t n_places) {
    strbuf_add(to, STR("json-none"));
    for (size_t n_whole = 1; n_whole <= MAX_WHOLE_DIGITS; n_whole++) {
        const fixed first = n_whole > 1 ? power_of_ten(n_whole - 1 + n_places) : 0;
        const fixed last = power_of_ten(n_whole + n_places) - 1;
        if (n_whole > 1 && low <= first && last <= high) {
            const size_t n_shortest = n_whole;
            while (power_of_ten(n_whole + 1 + n_places) - 1 <= high) {
                n_whole++;
            }
            strbuf_printf(to, " | [1-9] [0-9]{%zu,%zu}", n_shortest - 1, n_whole - 1);
            write_free_digits(to, n_places, n_places);
        } else if (low <= high && low <= last && first <= high) {
            strbuf_add(to, STR(" |"));
            write_digits(to, low > first ? low : first, high < last ? high : last,
                         n_whole + n_places, n_places);
        }
    }
}

static bool write_multiples(strbuf *to, value step, fixed low, fixed high) {
    if (step.kind != VALUE_INT || step.integer <= 1 || low < INT64_MIN || high > INT64_MAX ||
        (high - low) / step.integer > MAX_LISTED_MULTIPLES) {
        return false;
    }
    strbuf_add(to, STR("( json-none"));
    for (fixed n = low / step.integer * step.integer; n <= high; n += step.integer) {
        if (n >= low) {
            strbuf_printf(to, " | \"%lld\"", (long long)n);
        }
    }
    strbuf_add(to, STR(" )"));
    return true;
}

error_code schema_write_number(schema_writer *w, const conjunction *c, bool is_integer) {
    const value step = conjunction_get(c, "multipleOf");
    const size_t n_whole = count_whole_digits(c);
    is_integer |= step.kind == VALUE_INT;
    /* Bounds rule out exponents, and a tool that is meant to get 1e-5 must not get 1. */
    if (n_whole == SIZE_MAX || (!is_integer && w->options.is_loose)) {
        strbuf_add(w->body, is_integer ? STR("json-integer") : STR("json-number"));
        return ERROR_NONE;
    }
    const size_t n_places = is_integer ? 0 : EXACT_DIGITS - n_whole;
    fixed high = power_of_ten(MAX_WHOLE_DIGITS + n_places) - 1, low = -high;
    for (size_t i = 0; i < c->count; i++) {
        for (const bound_kind *kind = BOUNDS; kind < BOUNDS + COUNT_OF(BOUNDS); kind++) {
            const value bound = value_get(c->parts[i], kind->keyword);
            if (!value_to_double(bound, &(double){0})) {
                continue;
            }
            const fixed edge = lowest_allowed(bound, kind->sign, is_exclusive(c->parts[i], kind),
                                              power_of_ten(n_places));
            low = kind->sign > 0 && edge > low ? edge : low;
            high = kind->sign < 0 && -edge < high ? -edge : high;
        }
    }
    if (low > high) {
        strbuf_add(w->body, STR("json-none"));
    } else if (!write_multiples(w->body, step, low, high)) {
        strbuf_add(w->body, STR("( "));
        write_magnitudes(w->body, low > 0 ? low : 0, high, n_places);
        if (low < 0) {
            strbuf_add(w->body, STR(" | \"-\" ( "));
            write_magnitudes(w->body, high < 0 ? -high : 1, -low, n_places);
            strbuf_add(w->body, STR(" )"));
        }
        strbuf_add(w->body, STR(" )"));
    }
    return ERROR_NONE;
}
