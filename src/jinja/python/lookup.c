/* lookup.c: attributes, items and slices, as Jinja's immutable sandbox allows them. */
#include "jinja/python/python.h"

#include "jinja/python/str.h"

static value missing(value key) {
    return (value){.flavor = FLAVOR_NO_ATTRIBUTE,
                   .string = key.kind == VALUE_STRING ? key.string : STR("")};
}

static value dict_item(value dict, value key) {
    const size_t index = value_find_key(dict, key);
    return index != SIZE_MAX ? value_at(dict, index) : missing(key);
}

static value data_attribute(jinja_vm *vm, value owner, value name) {
    switch (owner.flavor) {
    case FLAVOR_NAMESPACE:
        return dict_item(py_namespace_dict(owner), name);
    case FLAVOR_LOOP:
    case FLAVOR_MACRO:
        return vm->objects->attribute(vm, owner, name.string);
    case FLAVOR_GROUP:
        return value_at(owner, value_is_text(name, "grouper") ? 0
                               : value_is_text(name, "list")  ? 1
                                                              : 2);
    case FLAVOR_CYCLER: {
        const py_cursor *cycler = owner.object;
        return value_at(cycler->items, value_is_text(name, "current") ? cycler->n_taken : SIZE_MAX);
    }
    default:
        return (value){0};
    }
}

value py_attribute(jinja_vm *vm, value owner, value name) {
    py_require_defined(vm, owner);
    const value method = vm->objects->method(vm, owner, name.string);
    if (is_given(method)) {
        return method;
    }
    const value found = data_attribute(vm, owner, name);
    return found.kind != VALUE_UNDEFINED ? found : missing(name);
}

value py_dot(jinja_vm *vm, value owner, value name) {
    if (owner.kind != VALUE_DICT) {
        return py_attribute(vm, owner, name);
    }
    const value method = vm->objects->method(vm, owner, name.string);
    return is_given(method) ? method : dict_item(owner, name);
}

static value character_at(jinja_vm *vm, value s, int64_t index) {
    if (index < 0) {
        size_t begin = index == -1 ? s.string.len : pystr_offset(vm, s, index + 1);
        const size_t end = begin;
        if (end == 0) {
            return (value){0};
        }
        pystr_previous(s, &begin);
        return pystr_slice(s, begin, end);
    }
    size_t end = pystr_offset(vm, s, index);
    const size_t begin = end;
    if (begin == s.string.len) {
        return (value){0};
    }
    pystr_next(s, &end);
    return pystr_slice(s, begin, end);
}

value py_subscript(jinja_vm *vm, value owner, value key) {
    py_require_defined(vm, owner);
    if (owner.kind == VALUE_DICT) {
        const size_t index = value_find_key(owner, key);
        if (index != SIZE_MAX) {
            return value_at(owner, index);
        }
    } else if (py_is_integer(key) && owner.kind == VALUE_STRING) {
        return character_at(vm, owner, py_as_int(vm, key));
    } else if (py_is_integer(key) && (py_is_indexable(owner) || owner.flavor == FLAVOR_RANGE)) {
        const py_sequence sequence = py_iterate(vm, owner);
        const int64_t index = py_as_int(vm, key);
        return py_sequence_at(sequence, (size_t)index + (index < 0 ? sequence.n_items : 0));
    }
    return key.kind == VALUE_STRING ? py_attribute(vm, owner, key) : missing(key);
}

/* Clamps to [0, n] going forwards, and to [-1, n - 1] going backwards. */
static int64_t slice_bound(int64_t index, int64_t n, bool backwards) {
    index += index < 0 ? n : 0;
    return index < 0 ? -(int64_t)backwards : index >= n ? n - backwards : index;
}

static int64_t scaled(jinja_vm *vm, int64_t offset, int64_t scale, int64_t n) {
    const value product = py_binary(vm, OP_MULTIPLY, value_int(scale), value_int(n));
    return py_binary(vm, OP_ADD, value_int(offset), product).integer;
}

static value slice_sequence(jinja_vm *vm, value owner, int64_t start, int64_t stop, int64_t step) {
    const py_sequence sequence = py_iterate(vm, owner);
    const int64_t n = (int64_t)sequence.n_items;
    start = slice_bound(start, n, step < 0);
    stop = slice_bound(stop, n, step < 0);
    if (owner.flavor == FLAVOR_RANGE) {
        const py_range *range = owner.object;
        return py_range_create(vm, scaled(vm, range->start, range->step, start),
                               scaled(vm, range->start, range->step, stop),
                               scaled(vm, 0, range->step, step));
    }
    if (step == 1 && owner.kind == VALUE_LIST) {
        return vm_slice(vm, owner, (size_t)start, (size_t)(stop > start ? stop : start));
    }
    const py_sequence indexes = py_iterate(vm, py_range_create(vm, start, stop, step));
    value out = owner.kind == VALUE_STRING ? PYSTR("") : vm_list(vm);
    for (size_t i = 0; i < indexes.n_items; i++) {
        const value item = py_sequence_at(sequence, (size_t)py_sequence_at(indexes, i).integer);
        if (owner.kind == VALUE_STRING) {
            pystr_append(vm, &out, item);
        } else {
            vm_push(vm, out, item);
        }
    }
    return out;
}

value py_slice(jinja_vm *vm, value owner, value start, value stop, value step) {
    if (owner.kind != VALUE_STRING && !py_is_indexable(owner) && owner.flavor != FLAVOR_RANGE) {
        py_wrong_type(vm, owner, "a string or a list to slice");
    }
    const int64_t stride = py_as_int_or(vm, step, 1);
    const int64_t first = py_as_int_or(vm, start, stride < 0 ? INT64_MAX : 0);
    const int64_t limit = py_as_int_or(vm, stop, stride < 0 ? INT64_MIN : INT64_MAX);
    if (owner.kind == VALUE_STRING && stride == 1) {
        const size_t begin = pystr_offset(vm, owner, first);
        const size_t end = limit == INT64_MAX ? owner.string.len : pystr_offset(vm, owner, limit);
        return pystr_slice(owner, begin, size_max(begin, end));
    }
    const value slice = slice_sequence(vm, owner, first, limit, stride);
    return with_flavor(slice, py_is_tuple(owner) ? FLAVOR_TUPLE : owner.flavor);
}
