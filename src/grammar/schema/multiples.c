/* multiples.c: a rule stands for the digits that are left, their range, and the remainder that they
 * must leave. Away from the bounds, rules differ only in the remainder, and are shared. */
#include "grammar/schema/multiples.h"

typedef struct {
    fixed low, high, remainder, n_left;
} tail;

static const char NONE[] = "json-none", NOTHING[] = "\"\"";

fixed power_of_ten(size_t exponent) {
    fixed power = 1;
    while (exponent-- > 0) {
        power *= 10;
    }
    return power;
}

static fixed modulo(fixed n, fixed step) {
    return (n % step + step) % step;
}

static const char *tail_rule(const multiples *m, tail t);

static const char *after_digit(const multiples *m, tail t, int digit) {
    const fixed unit = power_of_ten((size_t)t.n_left - 1), base = digit * unit;
    return tail_rule(m, (tail){t.low > base ? t.low - base : 0,
                               t.high - base < unit ? t.high - base : unit - 1,
                               modulo(t.remainder - base, m->step), t.n_left - 1});
}

/* Zeros at the end of a fraction may be left out. */
static const char *write_tail(const multiples *m, tail t) {
    const char *next[10];
    for (int digit = 0; digit < 10; digit++) {
        next[digit] = after_digit(m, t, digit);
    }
    strbuf *out = m->w->out;
    const char *name = schema_new_name(m->w);
    strbuf_printf(out, "%s ::= (%s(", name, (size_t)t.n_left == m->n_places ? "\".\"" : "");
    for (int first = 0, n_written = 0; first < 10; first++) {
        const char *rule = next[first];
        if (rule == NONE) {
            continue;
        }
        strbuf_add(out, n_written++ > 0 ? STR("|[") : STR("["));
        for (int digit = first; digit < 10; digit++) {
            if (next[digit] == rule) {
                strbuf_add_char(out, (char)('0' + digit));
                next[digit] = NONE;
            }
        }
        strbuf_printf(out, "]%s", rule);
    }
    const bool may_end = (size_t)t.n_left <= m->n_places && t.low == 0 && t.remainder == 0;
    strbuf_add(out, may_end ? STR("))?\n") : STR("))\n"));
    return name;
}

static const char *tail_rule(const multiples *m, tail t) {
    schema_writer *w = m->w;
    if (t.low + modulo(t.remainder - t.low, m->step) > t.high || w->out->len > m->max_bytes ||
        w->out->failed || arena_failed(w->mem)) {
        return NONE;
    }
    if (t.n_left == 0) {
        return NOTHING;
    }
    const str key = {(const char *)&t, sizeof t};
    value rule = value_get_str(m->rules, key);
    if (!value_is_set(rule)) {
        rule = value_text(write_tail(m, t));
        value_set_str(w->mem, m->rules, value_str_copy(w->mem, key).string, rule);
    }
    return rule.string.ptr;
}

const char *multiples_rule(const multiples *m, fixed low, fixed high, size_t n_digits) {
    return tail_rule(m, (tail){low, high, 0, (fixed)n_digits});
}
