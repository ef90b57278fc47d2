/* predicates.c: Jinja's tests, which follow `is`. */
#include "jinja/builtins/builtin.h"

#include "jinja/python/python.h"
#include "jinja/python/str.h"

#define BIT(n) (1 << (n))

static value has_kind(const function_call *c) {
    return value_bool((BIT(c->self.kind) & c->variant) != 0);
}

static value has_flavor(const function_call *c) {
    return value_bool(c->self.flavor == c->variant);
}

static value is_boolean_value(const function_call *c) {
    return value_bool(c->self.kind == VALUE_BOOL && c->self.boolean == (c->variant != 0));
}

static value is_iterable(const function_call *c) {
    return value_bool(py_is_iterable(c->self) || c->self.flavor == FLAVOR_LOOP);
}

/* Anything with a length and items, which to Jinja includes what is undefined. */
static value is_sequence(const function_call *c) {
    const value v = c->self;
    return value_bool(v.kind == VALUE_LIST ? py_is_indexable(v)
                                           : py_is_iterable(v) && v.flavor != FLAVOR_GENERATOR);
}

static value is_callable(const function_call *c) {
    return value_bool(c->self.kind == VALUE_UNDEFINED || c->self.flavor >= FLAVOR_JOINER);
}

static value has_remainder(const function_call *c) {
    const value divisor = call_argument_or(c, 0, value_int(2));
    const value remainder = py_binary(c->vm, OP_MODULO, c->self, divisor);
    return value_bool(py_compare(c->vm, OP_EQUAL, remainder, value_int(c->variant)));
}

static value has_case(const function_call *c) {
    return value_bool(pystr_has_case(c->vm, py_str(c->vm, c->self), (pystr_case)c->variant));
}

static value compares(const function_call *c) {
    return value_bool(py_compare(c->vm, (py_operator)c->variant, c->self, c->args[0]));
}

static value is_same(const function_call *c) {
    const value a = c->self;
    const value b = c->args[0];
    if (a.kind != b.kind || a.kind == VALUE_UNDEFINED) {
        return value_bool(false);
    }
    return value_bool(a.kind >= VALUE_LIST ? a.object == b.object
                                           : py_compare(c->vm, OP_EQUAL, a, b));
}

static value names_filter(const function_call *c) {
    return value_bool(c->self.kind == VALUE_STRING && builtin_find_filter(c->self.string) != NULL);
}

static value names_test(const function_call *c) {
    return value_bool(c->self.kind == VALUE_STRING && builtin_find_test(c->self.string) != NULL);
}

enum { INTEGERS = BIT(VALUE_INT) | BIT(VALUE_BIGINT) };

const builtin builtin_tests[] = {
    {"defined", has_kind, 0, {0}, ~BIT(VALUE_UNDEFINED)},
    {"undefined", has_kind, 0, {0}, BIT(VALUE_UNDEFINED)},
    {"none", has_kind, 0, {0}, BIT(VALUE_NULL)},
    {"boolean", has_kind, 0, {0}, BIT(VALUE_BOOL)},
    {"integer", has_kind, 0, {0}, INTEGERS},
    {"float", has_kind, 0, {0}, BIT(VALUE_FLOAT)},
    {"number", has_kind, 0, {0}, BIT(VALUE_BOOL) | INTEGERS | BIT(VALUE_FLOAT)},
    {"string", has_kind, 0, {0}, BIT(VALUE_STRING)},
    {"mapping", has_kind, 0, {0}, BIT(VALUE_DICT)},
    {"escaped", has_flavor, 0, {0}, FLAVOR_MARKUP},
    {"true", is_boolean_value, 0, {0}, true},
    {"false", is_boolean_value, 0, {0}, false},
    {"iterable", is_iterable, 0, {0}, 0},
    {"sequence", is_sequence, 0, {0}, 0},
    {"callable", is_callable, 0, {0}, 0},
    {"odd", has_remainder, 0, {0}, 1},
    {"even", has_remainder, 0, {0}, 0},
    {"divisibleby", has_remainder, 1, {"num"}, 0},
    {"lower", has_case, 0, {0}, CASE_LOWER},
    {"upper", has_case, 0, {0}, CASE_UPPER},
    {"sameas", is_same, 1, {"other"}, 0},
    {"filter", names_filter, 0, {0}, 0},
    {"test", names_test, 0, {0}, 0},
    {"in", compares, 1, {"seq"}, OP_IN},
    {"==", compares, 1, {"other"}, OP_EQUAL},
    {"eq", compares, 1, {"other"}, OP_EQUAL},
    {"equalto", compares, 1, {"other"}, OP_EQUAL},
    {"!=", compares, 1, {"other"}, OP_NOT_EQUAL},
    {"ne", compares, 1, {"other"}, OP_NOT_EQUAL},
    {"<", compares, 1, {"other"}, OP_LESS},
    {"lt", compares, 1, {"other"}, OP_LESS},
    {"lessthan", compares, 1, {"other"}, OP_LESS},
    {"<=", compares, 1, {"other"}, OP_LESS_EQUAL},
    {"le", compares, 1, {"other"}, OP_LESS_EQUAL},
    {">", compares, 1, {"other"}, OP_GREATER},
    {"gt", compares, 1, {"other"}, OP_GREATER},
    {"greaterthan", compares, 1, {"other"}, OP_GREATER},
    {">=", compares, 1, {"other"}, OP_GREATER_EQUAL},
    {"ge", compares, 1, {"other"}, OP_GREATER_EQUAL},
    {0},
};
