/* methods_container.c: the methods of lists and dicts. Those that would change one are listed
 * without a function: in Jinja's sandbox they hide a key of the same name, and cannot be called. */
#include "jinja/builtins/builtin.h"

#include "jinja/python/python.h"

static value copy(const function_call *c) {
    return c->self;
}

static value list_count(const function_call *c) {
    int64_t n_equal = 0;
    for (size_t i = 0; i < value_count(c->self); i++) {
        n_equal += py_compare(c->vm, OP_EQUAL, value_at(c->self, i), c->args[0]);
    }
    return value_int(n_equal);
}

static value list_index(const function_call *c) {
    const value indexes = py_range_create(c->vm, 0, (int64_t)value_count(c->self), 1);
    const py_sequence searched = py_iterate(
        c->vm,
        is_given(c->args[1]) ? py_slice(c->vm, indexes, c->args[1], c->args[2], OMITTED) : indexes);
    for (size_t i = 0; i < searched.n_items; i++) {
        const value index = py_sequence_at(searched, i);
        if (py_compare(c->vm, OP_EQUAL, value_at(c->self, (size_t)index.integer), c->args[0])) {
            return index;
        }
    }
    const value wanted = py_repr(c->vm, c->args[0]);
    vm_fail(c->vm, "%.*s is not in the list", STR_ARG(wanted.string));
}

static value dict_get(const function_call *c) {
    const size_t index = value_find_key(c->self, c->args[0]);
    return index != SIZE_MAX ? value_at(c->self, index) : call_argument_or(c, 1, value_null());
}

static value dict_keys(const function_call *c) {
    return with_flavor(py_list(c->vm, c->self), FLAVOR_KEYS);
}

static value dict_values(const function_call *c) {
    const value values = vm_list(c->vm);
    for (size_t i = 0; i < value_count(c->self); i++) {
        vm_push(c->vm, values, value_at(c->self, i));
    }
    return with_flavor(values, FLAVOR_VALUES);
}

static value dict_items(const function_call *c) {
    return with_flavor(py_dict_items(c->vm, c->self), FLAVOR_ITEMS);
}

const builtin builtin_list_methods[] = {
    {"copy", copy, 0, {0}, 0},
    {"count", list_count, 1, {"value"}, 0},
    {"index", list_index, 1, {"value", "start", "stop"}, 0},
    {.name = "append"},
    {.name = "clear"},
    {.name = "extend"},
    {.name = "insert"},
    {.name = "pop"},
    {.name = "remove"},
    {.name = "reverse"},
    {.name = "sort"},
    {0},
};

const builtin builtin_dict_methods[] = {
    {"get", dict_get, 1, {"key", "default"}, 0},
    {"items", dict_items, 0, {0}, 0},
    {"keys", dict_keys, 0, {0}, 0},
    {"values", dict_values, 0, {0}, 0},
    {"copy", copy, 0, {0}, 0},
    {.name = "clear"},
    {.name = "pop"},
    {.name = "popitem"},
    {.name = "setdefault"},
    {.name = "update"},
    {0},
};
