/* number.c: numbers between bounds, digit by digit.
 *
 * Bounds become inclusive and fixed-point, with so few places that a double keeps them all: so a
 * number that is inside them as text is still inside them once it has been read. */
#include <math.h>
#include <stdlib.h>

#include "grammar/schema/multiples.h"

enum { MAX_WHOLE_DIGITS = 19, EXACT_DIGITS = 15, MAX_EXPONENT = 99 };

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
static void write_magnitudes(strbuf *to, fixed low, fixed high, const multiples *m) {
    const size_t n_places = m->n_places;
    strbuf_add(to, STR("json-none"));
    for (size_t n_whole = 1; n_whole <= MAX_WHOLE_DIGITS; n_whole++) {
        const fixed first = n_whole > 1 ? power_of_ten(n_whole - 1 + n_places) : 0;
        const fixed last = power_of_ten(n_whole + n_places) - 1;
        if (m->step > 1 && low <= last && first <= high) {
            strbuf_printf(to, " | %s",
                          multiples_rule(m, low > first ? low : first, high < last ? high : last,
                                         n_whole + n_places));
        } else if (n_whole > 1 && low <= first && last <= high) {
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

static void write_range(strbuf *to, fixed low, fixed high, const multiples *m) {
    if (low <= high && high >= 0) {
        strbuf_add(to, STR(" | "));
        write_magnitudes(to, low > 0 ? low : 0, high, m);
    }
    if (low <= high && low < 0) {
        strbuf_add(to, STR(" | \"-\" ( "));
        write_magnitudes(to, high < 0 ? -high : 1, -low, m);
        strbuf_add(to, STR(" )"));
    }
}

static void fixed_range(const conjunction *c, size_t n_places, fixed *low, fixed *high) {
    *high = power_of_ten(MAX_WHOLE_DIGITS + n_places) - 1;
    *low = -*high;
    for (size_t i = 0; i < c->count; i++) {
        for (const bound_kind *kind = BOUNDS; kind < BOUNDS + COUNT_OF(BOUNDS); kind++) {
            const value bound = value_get(c->parts[i], kind->keyword);
            if (!schema_is_number(bound)) {
                continue;
            }
            const fixed edge = lowest_allowed(bound, kind->sign, is_exclusive(c->parts[i], kind),
                                              power_of_ten(n_places));
            *low = kind->sign > 0 && edge > *low ? edge : *low;
            *high = kind->sign < 0 && -edge < *high ? -edge : *high;
        }
    }
}

void schema_integer_range(const conjunction *c, fixed *low, fixed *high) {
    fixed_range(c, 0, low, high);
}

/* Exponents. Without them, a tool that is meant to get 1e-5 would get 1. */

/* A magnitude as EXACT_DIGITS digits, the first of which stands before the point. */
static decimal scientific(double magnitude, bool rounds_up) {
    decimal d = schema_decimal(value_float(fmin(fmax(magnitude, 1e-200), 1e200)));
    for (; d.digits < power_of_ten(EXACT_DIGITS - 1); d.exponent--) {
        d.digits *= 10;
    }
    for (; d.digits >= power_of_ten(EXACT_DIGITS); d.exponent++) {
        d.digits = (d.digits + (rounds_up ? 9 : 0)) / 10;
    }
    return (decimal){d.digits, d.exponent + EXACT_DIGITS - 1};
}

static void write_mantissas(strbuf *to, fixed low, fixed high, int first, int last) {
    first = first > -MAX_EXPONENT ? first : -MAX_EXPONENT;
    last = last < MAX_EXPONENT ? last : MAX_EXPONENT;
    if (low > high || first > last) {
        return;
    }
    strbuf_add(to, STR(" |"));
    write_digits(to, low, high, EXACT_DIGITS, EXACT_DIGITS - 1);
    strbuf_add(to, STR(" [eE] ( json-none"));
    if (last >= 0) {
        strbuf_add(to, STR(" | \"+\"? \"0\"? ( "));
        write_magnitudes(to, first > 0 ? first : 0, last, &(multiples){0});
        strbuf_add(to, STR(" )"));
    }
    if (first < 0) {
        strbuf_add(to, STR(" | \"-\" \"0\"? ( "));
        write_magnitudes(to, last < 0 ? -last : 1, -first, &(multiples){0});
        strbuf_add(to, STR(" )"));
    }
    strbuf_add(to, STR(" )"));
}

/* For the numbers of one sign. */
static void write_scientific(strbuf *to, const conjunction *c, int sign) {
    double least = 0, most = INFINITY;
    for (size_t i = 0; i < c->count; i++) {
        for (const bound_kind *kind = BOUNDS; kind < BOUNDS + COUNT_OF(BOUNDS); kind++) {
            double bound = 0;
            if (!value_to_double(value_get(c->parts[i], kind->keyword), &bound)) {
                continue;
            }
            /* An integer this large may have been rounded. */
            const bool moves_in = is_exclusive(c->parts[i], kind) || fabs(bound) >= 0x1p53;
            bound =
                sign * (moves_in ? nextafter(bound, kind->sign > 0 ? INFINITY : -INFINITY) : bound);
            least = kind->sign == sign ? fmax(least, bound) : least;
            most = kind->sign != sign ? fmin(most, bound) : most;
        }
    }
    if (most <= 0 || least > most) {
        return;
    }
    const decimal low = scientific(least, true), high = scientific(most, false);
    const fixed first = power_of_ten(EXACT_DIGITS - 1), last = power_of_ten(EXACT_DIGITS) - 1;
    strbuf_add(to, sign < 0 ? STR(" | \"-\" ( json-none") : STR(" | ( json-none"));
    if (low.exponent == high.exponent) {
        write_mantissas(to, low.digits, high.digits, low.exponent, low.exponent);
    } else if (low.exponent < high.exponent) {
        write_mantissas(to, low.digits, last, low.exponent, low.exponent);
        write_mantissas(to, first, last, low.exponent + 1, high.exponent - 1);
        write_mantissas(to, first, high.digits, high.exponent, high.exponent);
    }
    strbuf_add(to, STR(" )"));
}

/* Steps and exceptions */

static fixed common_divisor(fixed a, fixed b) {
    return b == 0 ? a : common_divisor(b, a % b);
}

/* The least common multiple of the steps, as far as it has few enough digits; 0 if there is none.
 */
static void find_step(const conjunction *c, bool is_integer, size_t max_places, multiples *m) {
    const fixed limit = power_of_ten(MAX_WHOLE_DIGITS - 1), one = power_of_ten(max_places);
    fixed step = is_integer ? one : 0;
    for (size_t i = 0; i < c->count; i++) {
        const value given = value_get(c->parts[i], "multipleOf");
        const decimal d = schema_is_number(given) ? schema_decimal(given) : (decimal){0};
        const int n_zeros = d.exponent + (int)max_places;
        if (d.digits == 0 || d.digits >= limit || n_zeros < 0 || d.exponent > EXACT_DIGITS ||
            d.digits * power_of_ten((size_t)(d.exponent > 0 ? d.exponent : 0)) >= limit) {
            continue;
        }
        const fixed own = d.digits * power_of_ten((size_t)n_zeros);
        const fixed factor = step > 0 ? step / common_divisor(step, own) : 1;
        step = factor <= limit * one / own ? factor * own : step;
    }
    for (m->n_places = max_places; step > 0 && step % 10 == 0 && m->n_places > 0; m->n_places--) {
        step /= 10;
    }
    m->step = step;
}

static int compare_fixed(const void *a, const void *b) {
    const fixed *x = a, *y = b;
    return (*x > *y) - (*x < *y);
}

/* The range, in the pieces that lie between the numbers that `not` names. */
static void write_pieces(const conjunction *c, value excluded, const multiples *m) {
    schema_writer *w = m->w;
    const fixed one = power_of_ten(m->n_places), most_exact = power_of_ten(EXACT_DIGITS) - 1;
    fixed low = 0, high = 0;
    fixed_range(c, m->n_places, &low, &high);
    if (m->step > 0 && m->n_places > 0 && low < most_exact && high > -most_exact) {
        low =
            low > -most_exact ? low : -most_exact; /* or a multiple is rounded to another number */
        high = high < most_exact ? high : most_exact;
    }
    fixed *gaps = arena_alloc(w->mem, value_count(excluded), sizeof *gaps);
    size_t n_gaps = 0;
    for (size_t i = 0; gaps != NULL && i < value_count(excluded); i++) {
        const value number = value_at(excluded, i);
        const decimal d = schema_decimal(number);
        double real = 0;
        value_to_double(number, &real);
        if (fabs(real) < 1e19 && d.exponent + (int)m->n_places >= 0) {
            const fixed size = d.exponent < 0 ? d.digits * (one / power_of_ten((size_t)-d.exponent))
                                              : d.digits * one * power_of_ten((size_t)d.exponent);
            gaps[n_gaps++] = real < 0 ? -size : size;
        }
    }
    if (n_gaps > 1) {
        qsort(gaps, n_gaps, sizeof *gaps, compare_fixed);
    }
    for (size_t i = 0; i < n_gaps && gaps[i] <= high; i++) {
        write_range(w->body, low, gaps[i] - 1, m);
        low = gaps[i] >= low ? gaps[i] + 1 : low;
    }
    write_range(w->body, low, high, m);
}

error_code schema_write_number(schema_writer *w, const conjunction *c, bool is_integer) {
    const size_t n_whole = count_whole_digits(c), n_bytes = w->out->len, n_before = w->body->len;
    const size_t max_places = EXACT_DIGITS - (n_whole == SIZE_MAX ? 1 : n_whole);
    multiples m = {
        .w = w, .max_bytes = n_bytes + schema_spare_bytes(w), .rules = value_dict_create(w->mem)};
    value excluded;
    TRY(negation_excluded(w, c, TYPE_INTEGER | TYPE_FRACTION, &excluded));
    find_step(c, is_integer, max_places, &m);
    strbuf_add(w->body, STR("( json-none"));
    if (m.step > 1) {
        write_pieces(c, excluded, &m);
        if (w->out->len <= m.max_bytes) {
            strbuf_add(w->body, STR(" )"));
            return ERROR_NONE;
        }
        *w->options.effort += w->out->len - n_bytes;
        strbuf_truncate(w->out, n_bytes);
        strbuf_truncate(w->body, n_before + strlen("( json-none"));
        m.step = 1; /* too many remainders: only its places are kept */
    }
    /* Exponents must not crowd out the rest of the schema, and a loose one needs them more than
     * bounds. */
    const bool is_crowded = w->out->len + w->body->len > w->max_bytes / 2;
    const bool is_free = n_whole == SIZE_MAX || (is_crowded && w->options.is_loose && m.step == 0);
    if (is_free && value_count(excluded) == 0 && (m.step == 0 || m.n_places == 0)) {
        strbuf_add(w->body, m.step > 0 ? STR(" | json-integer )") : STR(" | json-number )"));
        return ERROR_NONE;
    }
    write_pieces(c, excluded, &m);
    if (m.step == 0 && value_count(excluded) == 0 && !is_crowded) {
        write_scientific(w->body, c, 1);
        write_scientific(w->body, c, -1);
    }
    strbuf_add(w->body, STR(" )"));
    return ERROR_NONE;
}
