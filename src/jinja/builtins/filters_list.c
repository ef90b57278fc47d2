/* filters_list.c: the filters over lists and other iterables. Those that are generators in Jinja
 * do their work at once here, but still give a generator: always true, and used up by reading. */
#include "jinja/builtins/builtin.h"

#include "base/json.h"
#include "jinja/python/python.h"
#include "jinja/python/str.h"

enum { REJECTS = 1, BY_ATTRIBUTE = 2 };

static value generator(const function_call *c, value list) {
    return py_cursor_create(c->vm, FLAVOR_GENERATOR, list);
}

/* Cuts `*text` at its first `separator`, and returns the part before. After the last part, `*text`
 * is undefined. */
static value next_part(jinja_vm *vm, value *text, value separator) {
    const value whole = *text;
    const size_t found = pystr_find(vm, whole, separator, 0);
    *text = found != SIZE_MAX ? pystr_slice(whole, found + 1, whole.string.len) : (value){0};
    return pystr_slice(whole, 0, size_min(found, whole.string.len));
}

/* Follows a path such as "function.name" or "rows.0". Without one, the item itself. */
static value follow(jinja_vm *vm, value item, value path, value fallback) {
    while (value_is_set(path)) {
        value key = path;
        path = (value){0};
        if (key.kind == VALUE_STRING) {
            path = key;
            key = next_part(vm, &path, PYSTR("."));
            int64_t index = 0;
            key = json_read_int(key.string, &index) && index >= 0 ? value_int(index) : key;
        }
        item = py_subscript(vm, item, key);
        item = item.kind == VALUE_UNDEFINED && value_is_set(fallback) ? fallback : item;
    }
    return item;
}

static value comparable(jinja_vm *vm, value v, value case_sensitive) {
    return v.kind == VALUE_STRING && !py_truth(case_sensitive)
               ? pystr_change_case(vm, v, CASE_LOWER)
               : v;
}

static value keys_of(jinja_vm *vm, value items, value path, value fallback, value case_sensitive) {
    const value keys = vm_list(vm);
    for (size_t i = 0; i < value_count(items); i++) {
        vm_push(vm, keys,
                comparable(vm, follow(vm, value_at(items, i), path, fallback), case_sensitive));
    }
    return keys;
}

static value length(const function_call *c) {
    return value_int((int64_t)py_length(c->vm, c->self));
}

static value to_list(const function_call *c) {
    return py_list(c->vm, c->self);
}

static value first(const function_call *c) {
    if (c->self.flavor == FLAVOR_GENERATOR) {
        py_cursor *cursor = c->self.object;
        const value item = value_at(cursor->items, cursor->n_taken);
        cursor->n_taken = size_min(cursor->n_taken + 1, value_count(cursor->items));
        return item;
    }
    if (c->self.kind == VALUE_STRING) {
        return with_flavor(py_subscript(c->vm, c->self, value_int(0)), FLAVOR_PLAIN);
    }
    return py_sequence_at(py_iterate(c->vm, c->self), 0);
}

static value last(const function_call *c) {
    if (c->self.kind == VALUE_STRING) {
        return py_subscript(c->vm, c->self, value_int(-1));
    }
    const size_t n_items = py_length(c->vm, c->self);
    return py_sequence_at(py_iterate(c->vm, c->self), n_items - 1);
}

static value reverse(const function_call *c) {
    const bool is_string = c->self.kind == VALUE_STRING;
    const value forwards = is_string ? c->self : py_list(c->vm, c->self);
    const value backwards = py_slice(c->vm, forwards, OMITTED, OMITTED, value_int(-1));
    return is_string || c->self.flavor == FLAVOR_GENERATOR ? backwards : generator(c, backwards);
}

static value dict_items(const function_call *c) {
    return generator(c, c->self.kind == VALUE_UNDEFINED ? vm_list(c->vm)
                                                        : py_dict_items(c->vm, c->self));
}

static value join(const function_call *c) {
    const py_sequence items = py_iterate(c->vm, c->self);
    const value separator = py_str(c->vm, c->args[0]);
    value out = PYSTR("");
    for (size_t i = 0; i < items.n_items; i++) {
        const value item = follow(c->vm, py_sequence_at(items, i), c->args[1], OMITTED);
        pystr_add_repeated(c->vm, &out, separator, i > 0);
        pystr_append(c->vm, &out, py_str(c->vm, item));
    }
    return out;
}

static value sum(const function_call *c) {
    const py_sequence items = py_iterate(c->vm, c->self);
    value total = call_argument_or(c, 1, value_int(0));
    for (size_t i = 0; i < items.n_items; i++) {
        vm_spend(c->vm, 1);
        total = py_binary(c->vm, OP_ADD, total,
                          follow(c->vm, py_sequence_at(items, i), c->args[0], OMITTED));
    }
    return total;
}

static value extreme(const function_call *c) {
    const value items = py_list(c->vm, c->self);
    const value keys = keys_of(c->vm, items, c->args[1], OMITTED, c->args[0]);
    size_t best = 0;
    for (size_t i = 1; i < value_count(keys); i++) {
        best = py_compare(c->vm, (py_operator)c->variant, value_at(keys, i), value_at(keys, best))
                   ? i
                   : best;
    }
    return value_at(items, best);
}

/* The attribute may be several, with commas. */
static value sort(const function_call *c) {
    const value items = py_list(c->vm, c->self);
    const value keys = vm_list(c->vm);
    for (size_t i = 0; i < value_count(items); i++) {
        const value key = vm_list(c->vm);
        value paths = c->args[2];
        const bool is_text = paths.kind == VALUE_STRING;
        do {
            const value path = is_text ? next_part(c->vm, &paths, PYSTR(",")) : paths;
            vm_push(
                c->vm, key,
                comparable(c->vm, follow(c->vm, value_at(items, i), path, OMITTED), c->args[1]));
        } while (paths.kind == VALUE_STRING);
        vm_push(c->vm, keys, key);
    }
    return py_sorted(c->vm, items, keys, py_truth(c->args[0]));
}

static value sort_dict(const function_call *c) {
    const str by = py_as_string(c->vm, call_argument_or(c, 1, PYSTR("key"))).string;
    if (!str_is(by, "key") && !str_is(by, "value")) {
        vm_fail(c->vm, "'dictsort' sorts by key or value, not '%.*s'", STR_ARG(by));
    }
    const value pairs = py_dict_items(c->vm, c->self);
    const value keys = keys_of(c->vm, pairs, value_int(str_is(by, "value")), OMITTED, c->args[0]);
    return py_sorted(c->vm, pairs, keys, py_truth(c->args[2]));
}

static value unique(const function_call *c) {
    const value items = py_list(c->vm, c->self);
    const value keys = keys_of(c->vm, items, c->args[1], OMITTED, c->args[0]);
    const value seen = vm_dict(c->vm);
    const value seen_tuples = vm_dict(c->vm); /* by their repr, as a tuple cannot be a key */
    const value out = vm_list(c->vm);
    for (size_t i = 0; i < value_count(items); i++) {
        const value key = value_at(keys, i);
        const value set = py_is_tuple(key) ? seen_tuples : seen;
        const size_t n_before = value_count(set);
        vm_set(c->vm, set, py_is_tuple(key) ? py_repr(c->vm, key) : key, value_null());
        if (value_count(set) > n_before) {
            vm_push(c->vm, out, value_at(items, i));
        }
    }
    return generator(c, out);
}

static value group_by(const function_call *c) {
    value items = py_list(c->vm, c->self);
    items =
        py_sorted(c->vm, items, keys_of(c->vm, items, c->args[0], c->args[1], c->args[2]), false);
    const value keys = keys_of(c->vm, items, c->args[0], c->args[1], c->args[2]);
    const value groups = vm_list(c->vm);
    for (size_t begin = 0, end = 1; begin < value_count(items); begin = end++) {
        while (end < value_count(items) &&
               py_compare(c->vm, OP_EQUAL, value_at(keys, begin), value_at(keys, end))) {
            end++;
        }
        const value grouper = follow(c->vm, value_at(items, begin), c->args[0], c->args[1]);
        const value group = vm_pair(c->vm, grouper, vm_slice(c->vm, items, begin, end));
        vm_push(c->vm, groups, with_flavor(group, FLAVOR_GROUP));
    }
    return groups;
}

static size_t positive_argument(const function_call *c) {
    const int64_t n = py_as_int(c->vm, c->args[0]);
    if (n <= 0) {
        vm_fail(c->vm, "expected a positive count, not %lld", (long long)n);
    }
    return (size_t)n;
}

/* Rows of a given length. */
static value batch(const function_call *c) {
    const value items = py_list(c->vm, c->self);
    const size_t n_items = value_count(items);
    const size_t row_length = positive_argument(c);
    const value rows = vm_list(c->vm);
    for (size_t begin = 0; begin < n_items; begin += row_length) {
        const value row = vm_slice(c->vm, items, begin, size_min(begin + row_length, n_items));
        while (value_is_set(c->args[1]) && value_count(row) < row_length) {
            vm_push(c->vm, row, c->args[1]);
        }
        vm_push(c->vm, rows, row);
    }
    return generator(c, rows);
}

/* A given number of columns. */
static value slice(const function_call *c) {
    const value items = py_list(c->vm, c->self);
    const size_t n_columns = positive_argument(c);
    const value columns = vm_list(c->vm);
    for (size_t i = 0, begin = 0; i < n_columns; i++) {
        const bool is_long = i < value_count(items) % n_columns;
        const size_t end = begin + value_count(items) / n_columns + is_long;
        const value column = vm_slice(c->vm, items, begin, end);
        if (!is_long && value_is_set(c->args[1])) {
            vm_push(c->vm, column, c->args[1]);
        }
        vm_push(c->vm, columns, column);
        begin = end;
    }
    return generator(c, columns);
}

/* Takes the first argument, if it is positional. */
static value shift(call_arguments *arguments) {
    if (arguments->n_items == 0 || call_is_named(arguments->items)) {
        return OMITTED;
    }
    arguments->n_items--;
    return arguments->items++->value;
}

static const builtin *function_named(jinja_vm *vm, value name, bool is_test) {
    const str text = py_as_string(vm, name).string;
    const builtin *function = is_test ? builtin_find_test(text) : builtin_find_filter(text);
    if (function == NULL) {
        builtin_fail_unknown(vm, is_test, text);
    }
    return function;
}

/* `map` and the selections take any false value, none included, as empty. */
static py_sequence items_or_nothing(const function_call *c) {
    return py_iterate(c->vm, py_truth(c->self) ? c->self : (value){0});
}

static value map(const function_call *c) {
    const py_sequence items = items_or_nothing(c);
    call_arguments rest = *c->all;
    const value name = shift(&rest);
    const value named = call_named(c->vm, &rest);
    const value path = value_get(named, "attribute");
    const value out = vm_list(c->vm);
    for (size_t i = 0; i < items.n_items; i++) {
        const value item = py_sequence_at(items, i);
        if (is_given(name)) {
            vm_push(c->vm, out,
                    builtin_call(c->vm, function_named(c->vm, name, false), item, &rest));
        } else if (value_is_set(path)) {
            vm_push(c->vm, out, follow(c->vm, item, path, value_get(named, "default")));
        } else {
            vm_fail(c->vm, "'map' needs a filter or an attribute");
        }
    }
    return generator(c, out);
}

static value select_items(const function_call *c) {
    const py_sequence items = items_or_nothing(c);
    call_arguments rest = *c->all;
    const value path = c->variant & BY_ATTRIBUTE ? shift(&rest) : value_null();
    const value name = shift(&rest);
    if (!is_given(path)) {
        vm_fail(c->vm, "a selection by attribute needs the attribute's name");
    }
    const builtin *test =
        is_given(name) && items.n_items > 0 ? function_named(c->vm, name, true) : NULL;
    const value out = vm_list(c->vm);
    for (size_t i = 0; i < items.n_items; i++) {
        vm_spend(c->vm, 1);
        const value item = py_sequence_at(items, i);
        const value tested = follow(c->vm, item, path, OMITTED);
        const bool passes =
            py_truth(test != NULL ? builtin_call(c->vm, test, tested, &rest) : tested);
        if (passes != ((c->variant & REJECTS) != 0)) {
            vm_push(c->vm, out, item);
        }
    }
    return generator(c, out);
}

const builtin builtin_list_filters[] = {
    {"length", length, 0, {0}, 0},
    {"count", length, 0, {0}, 0},
    {"list", to_list, 0, {0}, 0},
    {"first", first, 0, {0}, 0},
    {"last", last, 0, {0}, 0},
    {"reverse", reverse, 0, {0}, 0},
    {"items", dict_items, 0, {0}, 0},
    {"join", join, 0, {"d", "attribute"}, 0},
    {"sum", sum, 0, {"attribute", "start"}, 0},
    {"min", extreme, 0, {"case_sensitive", "attribute"}, OP_LESS},
    {"max", extreme, 0, {"case_sensitive", "attribute"}, OP_GREATER},
    {"sort", sort, 0, {"reverse", "case_sensitive", "attribute"}, 0},
    {"dictsort", sort_dict, 0, {"case_sensitive", "by", "reverse"}, 0},
    {"unique", unique, 0, {"case_sensitive", "attribute"}, 0},
    {"groupby", group_by, 1, {"attribute", "default", "case_sensitive"}, 0},
    {"batch", batch, 1, {"linecount", "fill_with"}, 0},
    {"slice", slice, 1, {"slices", "fill_with"}, 0},
    {"map", map, VARIADIC, {0}, 0},
    {"select", select_items, VARIADIC, {0}, 0},
    {"reject", select_items, VARIADIC, {0}, REJECTS},
    {"selectattr", select_items, VARIADIC, {0}, BY_ATTRIBUTE},
    {"rejectattr", select_items, VARIADIC, {0}, BY_ATTRIBUTE | REJECTS},
    {0},
};
