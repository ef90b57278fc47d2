/* globals.c: the functions that every template has: Jinja's, and the two that transformers adds. */
#include "jinja/builtins/builtin.h"

#include "base/os.h"
#include "jinja/python/python.h"
#include "jinja/python/str.h"

enum { MAX_RANGE_ITEMS = 100000 /* as in Jinja's sandbox */, MAX_TIME_BYTES = 4096 };

static value make_range(const function_call *c) {
    const bool has_start = is_given(c->args[1]);
    const int64_t start = has_start ? py_as_int(c->vm, c->args[0]) : 0;
    const int64_t stop = py_as_int(c->vm, c->args[has_start]);
    const value range = py_range_create(c->vm, start, stop, py_as_int_or(c->vm, c->args[2], 1));
    if (py_length(c->vm, range) > MAX_RANGE_ITEMS) {
        vm_fail_as(c->vm, ERROR_LIMIT, "a range has more than %d items", MAX_RANGE_ITEMS);
    }
    return range;
}

static void add_pairs(jinja_vm *vm, value dict, value source) {
    py_require_defined(vm, source);
    const value pairs = py_pairs(vm, source);
    for (size_t i = 0; i < value_count(pairs); i++) {
        vm_set(vm, dict, value_at(value_at(pairs, i), 0), value_at(value_at(pairs, i), 1));
    }
}

static value make_dict(const function_call *c) {
    const value dict = vm_dict(c->vm);
    for (size_t i = 0; i < c->all->n_items; i++) {
        const call_argument *argument = &c->all->items[i];
        if (call_is_named(argument)) {
            vm_set(c->vm, dict, argument->name, argument->value);
        } else if (i == 0) {
            add_pairs(c->vm, dict, argument->value);
        } else {
            vm_fail(c->vm, "a dict takes one positional argument at most");
        }
    }
    return dict;
}

static value make_namespace(const function_call *c) {
    return object_value(FLAVOR_NAMESPACE, make_dict(c).dict);
}

static value make_cycler(const function_call *c) {
    const value items = call_positional(c->vm, c->all);
    if (value_count(items) == 0) {
        vm_fail(c->vm, "'cycler' needs at least one value");
    }
    return py_cursor_create(c->vm, FLAVOR_CYCLER, items);
}

static value cycler_next(const function_call *c) {
    py_cursor *cycler = c->self.object;
    const value item = value_at(cycler->items, cycler->n_taken);
    cycler->n_taken = (cycler->n_taken + 1) % value_count(cycler->items);
    return item;
}

static value cycler_reset(const function_call *c) {
    ((py_cursor *)c->self.object)->n_taken = 0;
    return value_null();
}

static value make_joiner(const function_call *c) {
    return py_cursor_create(c->vm, FLAVOR_JOINER, call_argument_or(c, 0, PYSTR(", ")));
}

static value joiner_call(const function_call *c) {
    py_cursor *joiner = c->self.object;
    return joiner->n_taken++ == 0 ? PYSTR("") : joiner->items;
}

static value raise_exception(const function_call *c) {
    const value message = py_str(c->vm, c->args[0]);
    vm_fail(c->vm, "%.*s", STR_ARG(message.string));
}

static value strftime_now(const function_call *c) {
    const value format = py_as_string(c->vm, c->args[0]);
    const char *terminated = pystr_copy(c->vm, format.string, ORIGIN_TEMPLATE).string.ptr;
    char text[MAX_TIME_BYTES];
    const size_t n_bytes = os_format_local_time(c->vm->unix_seconds, terminated, text, sizeof text);
    return pystr_copy(c->vm, (str){text, n_bytes}, pystr_least_trusted(format));
}

const builtin builtin_joiner_call = {"joiner", joiner_call, 0, {0}, 0};

const builtin builtin_cycler_methods[] = {
    {"next", cycler_next, 0, {0}, 0},
    {"reset", cycler_reset, 0, {0}, 0},
    {0},
};

const builtin builtin_globals[] = {
    {"range", make_range, 1, {"start", "stop", "step"}, 0},
    {"dict", make_dict, VARIADIC, {0}, 0},
    {"namespace", make_namespace, VARIADIC, {0}, 0},
    {"cycler", make_cycler, VARIADIC, {0}, 0},
    {"joiner", make_joiner, 0, {"sep"}, 0},
    {"raise_exception", raise_exception, 1, {"message"}, 0},
    {"strftime_now", strftime_now, 1, {"format"}, 0},
    {0},
};
