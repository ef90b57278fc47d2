/* builtin.c: finding a builtin, and matching arguments to its parameters. */
#include "jinja/builtins/builtin.h"

const builtin *builtin_find(const builtin *table, str name) {
    for (; name.len > 0 && table->name != NULL; table++) {
        if (table->name[0] == name.ptr[0] && str_is(name, table->name)) {
            return table;
        }
    }
    return NULL;
}

const builtin *builtin_find_filter(str name) {
    static const builtin *const tables[] = {builtin_text_filters, builtin_list_filters,
                                            builtin_number_filters, builtin_layout_filters};
    const builtin *found = NULL;
    for (size_t i = 0; i < COUNT_OF(tables) && found == NULL; i++) {
        found = builtin_find(tables[i], name);
    }
    return found;
}

const builtin *builtin_find_test(str name) {
    return builtin_find(builtin_tests, name);
}

void builtin_fail_unknown(jinja_vm *vm, bool is_test, str name) {
    vm_fail(vm, "there is no %s named '%.*s'", is_test ? "test" : "filter", STR_ARG(name));
}

value builtin_bind(jinja_vm *vm, const builtin *function, value self) {
    bound_builtin *bound = vm_alloc(vm, 1, sizeof *bound);
    *bound = (bound_builtin){function, self};
    return object_value(FLAVOR_FUNCTION, bound);
}

static size_t parameter_named(jinja_vm *vm, const builtin *function, str name) {
    for (size_t i = 0; i < MAX_PARAMETERS && function->parameters[i] != NULL; i++) {
        if (str_is(name, function->parameters[i])) {
            return i;
        }
    }
    vm_fail(vm, "'%s' has no parameter '%.*s'", function->name, STR_ARG(name));
}

static void match_arguments(const builtin *function, function_call *c) {
    for (size_t i = 0, n_positional = 0; i < c->all->n_items; i++) {
        const call_argument *argument = &c->all->items[i];
        const size_t index = call_is_named(argument)
                                 ? parameter_named(c->vm, function, argument->name.string)
                                 : n_positional++;
        if (index >= MAX_PARAMETERS || function->parameters[index] == NULL ||
            is_given(c->args[index])) {
            vm_fail(c->vm, "too many arguments for '%s'", function->name);
        }
        c->args[index] = argument->value;
    }
    for (int i = 0; i < function->n_required; i++) {
        if (!is_given(c->args[i])) {
            vm_fail(c->vm, "'%s' needs the argument '%s'", function->name, function->parameters[i]);
        }
    }
}

value builtin_call(jinja_vm *vm, const builtin *function, value self, const call_arguments *all) {
    function_call c = {
        vm, self, {OMITTED, OMITTED, OMITTED, OMITTED, OMITTED}, all, function->variant};
    if (function->n_required != VARIADIC) {
        match_arguments(function, &c);
    }
    vm_enter(vm);
    const value result = function->run(&c);
    vm_leave(vm);
    ASSERT(is_given(result));
    return result;
}

value call_positional(jinja_vm *vm, const call_arguments *all) {
    const value positional = vm_list(vm);
    for (size_t i = 0; i < all->n_items; i++) {
        if (!call_is_named(&all->items[i])) {
            vm_push(vm, positional, all->items[i].value);
        }
    }
    return with_flavor(positional, FLAVOR_TUPLE);
}

value call_named(jinja_vm *vm, const call_arguments *all) {
    const value named = vm_dict(vm);
    for (size_t i = 0; i < all->n_items; i++) {
        if (call_is_named(&all->items[i])) {
            vm_set(vm, named, all->items[i].name, all->items[i].value);
        }
    }
    return named;
}
