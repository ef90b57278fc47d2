/* compare.c: equality, order, membership and sorting. */
#include "jinja/python/python.h"

#include "jinja/python/str.h"

typedef enum { LESS = -1, SAME, GREATER, UNORDERED } order;

static order order_sizes(size_t a, size_t b) {
    return a < b ? LESS : a > b ? GREATER : SAME;
}

static order order_bytes(jinja_vm *vm, str a, str b) {
    const size_t n_shared = size_min(a.len, b.len);
    vm_spend_bytes(vm, n_shared);
    const int sign = n_shared > 0 ? memcmp(a.ptr, b.ptr, n_shared) : 0;
    return sign < 0 ? LESS : sign > 0 ? GREATER : order_sizes(a.len, b.len);
}

static order order_numbers(jinja_vm *vm, value a, value b) {
    if (py_is_integer(a) && py_is_integer(b)) {
        const int64_t x = py_as_int(vm, a);
        const int64_t y = py_as_int(vm, b);
        return x < y ? LESS : x > y ? GREATER : SAME;
    }
    const double x = py_as_float(vm, a);
    const double y = py_as_float(vm, b);
    if (x != y || a.kind == VALUE_FLOAT || b.kind == VALUE_FLOAT) {
        return x < y ? LESS : x > y ? GREATER : x == y ? SAME : UNORDERED;
    }
    /* Integers too large for a double to tell apart. */
    const str p = py_str(vm, x < 0 ? b : a).string;
    const str q = py_str(vm, x < 0 ? a : b).string;
    return p.len != q.len ? order_sizes(p.len, q.len) : order_bytes(vm, p, q);
}

static bool equal(jinja_vm *vm, value a, value b);
static bool contains(jinja_vm *vm, value container, value item);

/* The number of leading items that are equal. */
static size_t shared_items(jinja_vm *vm, py_sequence a, py_sequence b) {
    size_t i = 0;
    while (i < size_min(a.n_items, b.n_items) &&
           equal(vm, py_sequence_at(a, i), py_sequence_at(b, i))) {
        i++;
    }
    return i;
}

static bool equal_dicts(jinja_vm *vm, value a, value b) {
    bool same = value_count(a) == value_count(b);
    for (size_t i = 0; same && i < value_count(a); i++) {
        const size_t index = value_find_key(b, value_key_at(a, i));
        same = index != SIZE_MAX && equal(vm, value_at(a, i), value_at(b, index));
    }
    return same;
}

/* A dict's keys or items, whose order does not count. */
static bool equal_sets(jinja_vm *vm, value a, value b) {
    bool same = value_count(a) == value_count(b);
    for (size_t i = 0; same && i < value_count(a); i++) {
        same = contains(vm, b, value_at(a, i));
    }
    return same;
}

static bool same_type(value a, value b) {
    return a.kind == b.kind && (a.flavor == b.flavor || (py_is_tuple(a) && py_is_tuple(b)));
}

static bool equal_containers(jinja_vm *vm, value a, value b) {
    if (a.kind == VALUE_DICT) {
        return a.dict == b.dict || equal_dicts(vm, a, b);
    }
    if (a.flavor == FLAVOR_KEYS || a.flavor == FLAVOR_ITEMS) {
        return equal_sets(vm, a, b);
    }
    if (a.kind == VALUE_OBJECT && a.flavor != FLAVOR_RANGE) {
        return a.object == b.object;
    }
    const py_sequence x = py_iterate(vm, a);
    const py_sequence y = py_iterate(vm, b);
    return x.n_items == y.n_items && shared_items(vm, x, y) == x.n_items;
}

static bool equal(jinja_vm *vm, value a, value b) {
    vm_spend(vm, 1);
    if (a.kind == VALUE_STRING && b.kind == VALUE_STRING) {
        return a.string.len == b.string.len && order_bytes(vm, a.string, b.string) == SAME;
    }
    if (py_is_number(a) && py_is_number(b)) {
        return order_numbers(vm, a, b) == SAME;
    }
    if (!value_is_set(a) || !same_type(a, b)) {
        return !value_is_set(a) && a.kind == b.kind;
    }
    vm_enter(vm);
    const bool same = equal_containers(vm, a, b);
    vm_leave(vm);
    return same;
}

static order order_values(jinja_vm *vm, value a, value b) {
    if (a.kind == VALUE_STRING && b.kind == VALUE_STRING) {
        return order_bytes(vm, a.string, b.string);
    }
    if (py_is_number(a) && py_is_number(b)) {
        return order_numbers(vm, a, b);
    }
    if (!py_is_indexable(a) || !same_type(a, b)) {
        py_require_defined(vm, a);
        py_require_defined(vm, b);
        vm_fail(vm, "cannot order '%s' and '%s'", py_type_name(a), py_type_name(b));
    }
    const size_t i = shared_items(vm, py_iterate(vm, a), py_iterate(vm, b));
    if (i == value_count(a) || i == value_count(b)) {
        return order_sizes(value_count(a), value_count(b));
    }
    vm_enter(vm);
    const order result = order_values(vm, value_at(a, i), value_at(b, i));
    vm_leave(vm);
    return result;
}

static bool contains(jinja_vm *vm, value container, value item) {
    if (container.kind == VALUE_STRING) {
        return pystr_find(vm, container, py_as_string(vm, item), 0) != SIZE_MAX;
    }
    if (container.kind == VALUE_DICT) {
        if (item.kind == VALUE_DICT || (item.kind == VALUE_LIST && !py_is_tuple(item))) {
            py_wrong_type(vm, item, "a key");
        }
        return value_find_key(container, item) != SIZE_MAX;
    }
    const py_sequence sequence = py_iterate(vm, container);
    for (size_t i = 0; i < sequence.n_items; i++) {
        if (equal(vm, py_sequence_at(sequence, i), item)) {
            if (container.flavor == FLAVOR_GENERATOR) {
                ((py_cursor *)container.object)->n_taken -= sequence.n_items - (i + 1);
            }
            return true;
        }
    }
    return false;
}

bool py_compare(jinja_vm *vm, py_operator op, value left, value right) {
    if (op == OP_EQUAL || op == OP_NOT_EQUAL) {
        return equal(vm, left, right) == (op == OP_EQUAL);
    }
    if (op == OP_IN || op == OP_NOT_IN) {
        return contains(vm, right, left) == (op == OP_IN);
    }
    const order result = order_values(vm, left, right);
    if (result == SAME) {
        return op == OP_LESS_EQUAL || op == OP_GREATER_EQUAL;
    }
    return result == (op == OP_LESS || op == OP_LESS_EQUAL ? LESS : GREATER);
}

value py_sorted(jinja_vm *vm, value items, value keys, bool reverse) {
    const size_t n = value_count(items);
    size_t *from = vm_alloc(vm, 2 * n, sizeof *from);
    size_t *to = from + n;
    for (size_t i = 0; i < n; i++) {
        from[i] = i;
    }
    const order out_of_place = reverse ? LESS : GREATER;
    for (size_t width = 1; width < n; width *= 2) {
        vm_spend(vm, n);
        for (size_t begin = 0; begin < n; begin += 2 * width) {
            const size_t middle = size_min(begin + width, n);
            const size_t end = size_min(middle + width, n);
            for (size_t i = begin, j = middle, k = begin; k < end; k++) {
                const bool take_right =
                    i == middle ||
                    (j < end && order_values(vm, value_at(keys, from[i]),
                                             value_at(keys, from[j])) == out_of_place);
                to[k] = from[take_right ? j++ : i++];
            }
        }
        size_t *merged = to;
        to = from;
        from = merged;
    }
    const value sorted = vm_list(vm);
    for (size_t i = 0; i < n; i++) {
        vm_push(vm, sorted, value_at(items, from[i]));
    }
    return sorted;
}
