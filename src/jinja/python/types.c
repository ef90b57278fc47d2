/* types.c: types, truth and iteration. */
#include "jinja/python/python.h"

#include "jinja/python/str.h"

const char *py_type_name(value v) {
    static const char *const by_kind[] = {
        [VALUE_UNDEFINED] = "Undefined", [VALUE_NULL] = "NoneType",
        [VALUE_BOOL] = "bool",           [VALUE_INT] = "int",
        [VALUE_BIGINT] = "int",          [VALUE_FLOAT] = "float",
        [VALUE_STRING] = "str",          [VALUE_LIST] = "list",
        [VALUE_DICT] = "dict",
    };
    static const char *const by_flavor[] = {
        [FLAVOR_MARKUP] = "Markup",       [FLAVOR_TUPLE] = "tuple",
        [FLAVOR_GROUP] = "tuple",         [FLAVOR_KEYS] = "dict_keys",
        [FLAVOR_VALUES] = "dict_values",  [FLAVOR_ITEMS] = "dict_items",
        [FLAVOR_NAMESPACE] = "Namespace", [FLAVOR_RANGE] = "range",
        [FLAVOR_GENERATOR] = "generator", [FLAVOR_CYCLER] = "Cycler",
        [FLAVOR_JOINER] = "Joiner",       [FLAVOR_LOOP] = "LoopContext",
        [FLAVOR_MACRO] = "Macro",         [FLAVOR_FUNCTION] = "function",
    };
    return v.flavor >= FLAVOR_MARKUP ? by_flavor[v.flavor] : by_kind[v.kind];
}

bool py_truth(value v) {
    switch (v.kind) {
    case VALUE_BOOL:
        return v.boolean;
    case VALUE_INT:
        return v.integer != 0;
    case VALUE_FLOAT:
        return v.real != 0;
    case VALUE_STRING:
    case VALUE_BIGINT:
        return v.string.len > 0;
    case VALUE_OBJECT:
        return v.flavor != FLAVOR_RANGE || ((const py_range *)v.object)->n_items > 0;
    default:
        return value_count(v) > 0;
    }
}

bool py_is_integer(value v) {
    return v.kind == VALUE_BOOL || v.kind == VALUE_INT;
}

bool py_is_number(value v) {
    return v.kind >= VALUE_BOOL && v.kind <= VALUE_FLOAT;
}

bool py_is_tuple(value v) {
    return v.flavor == FLAVOR_TUPLE || v.flavor == FLAVOR_GROUP;
}

bool py_is_indexable(value v) {
    return v.kind == VALUE_LIST && (v.flavor == FLAVOR_PLAIN || py_is_tuple(v));
}

bool py_is_iterable(value v) {
    return v.kind == VALUE_UNDEFINED || (v.kind >= VALUE_STRING && v.kind <= VALUE_DICT) ||
           v.flavor == FLAVOR_RANGE || v.flavor == FLAVOR_GENERATOR;
}

void py_require_defined(jinja_vm *vm, value v) {
    if (v.kind != VALUE_UNDEFINED) {
        return;
    }
    if (v.string.len == 0) {
        vm_fail(vm, "a value is undefined");
    }
    if (v.flavor == FLAVOR_FORBIDDEN) {
        vm_fail(vm, "'%.*s' is not allowed: a template cannot change a list or a dict",
                STR_ARG(v.string));
    }
    vm_fail(vm, "%s'%.*s' is undefined", v.flavor == FLAVOR_NO_ATTRIBUTE ? "attribute " : "",
            STR_ARG(v.string));
}

void py_wrong_type(jinja_vm *vm, value v, const char *wanted) {
    py_require_defined(vm, v);
    vm_fail(vm, "expected %s, not '%s'", wanted, py_type_name(v));
}

int64_t py_as_int(jinja_vm *vm, value v) {
    if (v.kind == VALUE_BIGINT) {
        vm_fail(vm, "an integer is past 64 bits: %.*s", STR_ARG(v.string));
    }
    if (!py_is_integer(v)) {
        py_wrong_type(vm, v, "an integer");
    }
    return v.kind == VALUE_BOOL ? v.boolean : v.integer;
}

int64_t py_as_int_or(jinja_vm *vm, value v, int64_t fallback) {
    return !is_given(v) || v.kind == VALUE_NULL ? fallback : py_as_int(vm, v);
}

double py_as_float(jinja_vm *vm, value v) {
    double real = 0;
    if (!value_to_double(v.kind == VALUE_BOOL ? value_int(v.boolean) : v, &real)) {
        py_wrong_type(vm, v, "a number");
    }
    return real;
}

value py_as_string(jinja_vm *vm, value v) {
    if (v.kind != VALUE_STRING) {
        py_wrong_type(vm, v, "a string");
    }
    return v;
}

size_t py_length(jinja_vm *vm, value v) {
    if (v.kind == VALUE_STRING) {
        return pystr_length(vm, v);
    }
    if (v.flavor == FLAVOR_LOOP) {
        return vm->objects->length(vm, v);
    }
    if (!py_is_iterable(v) || v.flavor == FLAVOR_GENERATOR) {
        py_wrong_type(vm, v, "something with a length");
    }
    return py_iterate(vm, v).n_items;
}

py_sequence py_iterate(jinja_vm *vm, value v) {
    if (v.flavor == FLAVOR_RANGE) {
        return (py_sequence){v, ((const py_range *)v.object)->n_items};
    }
    value source = v;
    if (v.flavor == FLAVOR_GENERATOR) {
        py_cursor *cursor = v.object;
        source = vm_slice(vm, cursor->items, cursor->n_taken, value_count(cursor->items));
        cursor->n_taken = value_count(cursor->items);
    } else if (v.kind == VALUE_STRING) {
        source = vm_list(vm);
        for (size_t begin = 0, end = 0; begin < v.string.len; begin = end) {
            pystr_next(v, &end);
            vm_push(vm, source, with_flavor(pystr_slice(v, begin, end), FLAVOR_PLAIN));
        }
    } else if (!py_is_iterable(v)) {
        py_wrong_type(vm, v, "something to iterate over");
    }
    return (py_sequence){source, value_count(source)};
}

value py_sequence_at(py_sequence sequence, size_t index) {
    if (index >= sequence.n_items) {
        return (value){0};
    }
    if (sequence.source.flavor == FLAVOR_RANGE) {
        const py_range *range = sequence.source.object;
        return value_int((int64_t)((uint64_t)range->start + index * (uint64_t)range->step));
    }
    return sequence.source.kind == VALUE_DICT ? value_key_at(sequence.source, index)
                                              : value_at(sequence.source, index);
}

value py_list(jinja_vm *vm, value v) {
    const py_sequence sequence = py_iterate(vm, v);
    if (sequence.source.kind == VALUE_LIST) {
        return with_flavor(sequence.source, FLAVOR_PLAIN);
    }
    const value list = vm_list(vm);
    for (size_t i = 0; i < sequence.n_items; i++) {
        vm_push(vm, list, py_sequence_at(sequence, i));
    }
    return list;
}

value py_dict_items(jinja_vm *vm, value dict) {
    if (dict.kind != VALUE_DICT) {
        py_wrong_type(vm, dict, "a mapping");
    }
    const value items = vm_list(vm);
    for (size_t i = 0; i < value_count(dict); i++) {
        vm_push(vm, items, vm_pair(vm, value_key_at(dict, i), value_at(dict, i)));
    }
    return items;
}

value py_pairs(jinja_vm *vm, value v) {
    if (v.kind == VALUE_DICT) {
        return py_dict_items(vm, v);
    }
    const py_sequence items = py_iterate(vm, v);
    const value pairs = vm_list(vm);
    for (size_t i = 0; i < items.n_items; i++) {
        const value pair = py_list(vm, py_sequence_at(items, i));
        if (value_count(pair) != 2) {
            vm_fail(vm, "expected pairs, but item %zu has %zu values", i, value_count(pair));
        }
        vm_push(vm, pairs, pair);
    }
    return pairs;
}

value py_cursor_create(jinja_vm *vm, uint8_t flavor, value items) {
    py_cursor *cursor = vm_alloc(vm, 1, sizeof *cursor);
    cursor->items = items;
    return object_value(flavor, cursor);
}

value py_range_create(jinja_vm *vm, int64_t start, int64_t stop, int64_t step) {
    if (step == 0) {
        vm_fail(vm, "a step cannot be zero");
    }
    py_range *range = vm_alloc(vm, 1, sizeof *range);
    *range = (py_range){start, stop, step, 0};
    if (step > 0 && start < stop) {
        range->n_items = size_div_up((uint64_t)stop - (uint64_t)start, (uint64_t)step);
    } else if (step < 0 && start > stop) {
        range->n_items = size_div_up((uint64_t)start - (uint64_t)stop, -(uint64_t)step);
    }
    return object_value(FLAVOR_RANGE, range);
}

value py_namespace_dict(value space) {
    return (value){.kind = VALUE_DICT, .dict = space.object};
}
