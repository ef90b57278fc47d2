/* macro.c: binding a macro's arguments, and running it. */
#include "jinja/eval/macro.h"

struct macro_closure {
    const ast_node *node;
    frame *outer;
};

value macro_create(jinja_vm *vm, const ast_node *node) {
    macro_closure *macro = vm_alloc(vm, 1, sizeof *macro);
    *macro = (macro_closure){node, frame_capture(vm)};
    return object_value(FLAVOR_MACRO, macro);
}

/* A macro takes `varargs`, `kwargs` and `caller` only if it uses them. */
static value *special_local(jinja_vm *vm, const ast_node *node, size_t which) {
    const ast_symbol *symbol = node->specials[which];
    return symbol != NULL && symbol->is_used ? &vm->frame->locals[symbol->index] : NULL;
}

static void bind_positional(jinja_vm *vm, const ast_node *node, const call_arguments *arguments) {
    value *varargs = special_local(vm, node, SPECIAL_VARARGS);
    if (varargs != NULL) {
        *varargs = with_flavor(vm_list(vm), FLAVOR_TUPLE);
    }
    const ast_node *parameter = node->items;
    for (size_t i = 0; i < arguments->n_items; i++) {
        if (call_is_named(&arguments->items[i])) {
            continue;
        }
        if (parameter != NULL) {
            frame_assign(vm, parameter, arguments->items[i].value);
            parameter = parameter->next;
        } else if (varargs != NULL) {
            vm_push(vm, *varargs, arguments->items[i].value);
        } else {
            vm_fail(vm, "too many arguments for the macro '%.*s'", STR_ARG(node->literal.string));
        }
    }
}

static value *unset_parameter(jinja_vm *vm, const ast_node *node, str name) {
    for (const ast_node *parameter = node->items; parameter != NULL; parameter = parameter->next) {
        value *local = &vm->frame->locals[parameter->symbol->index];
        if (str_equal(parameter->literal.string, name) && !is_given(*local)) {
            return local;
        }
    }
    return str_is(name, "caller") ? special_local(vm, node, SPECIAL_CALLER) : NULL;
}

static void bind_named(jinja_vm *vm, const ast_node *node, const call_arguments *arguments) {
    value *kwargs = special_local(vm, node, SPECIAL_KWARGS);
    value *caller = special_local(vm, node, SPECIAL_CALLER);
    if (kwargs != NULL) {
        *kwargs = vm_dict(vm);
    }
    if (caller != NULL) {
        *caller = (value){.string = STR("caller")};
    }
    for (size_t i = 0; i < arguments->n_items; i++) {
        const call_argument *argument = &arguments->items[i];
        if (!call_is_named(argument)) {
            continue;
        }
        value *local = unset_parameter(vm, node, argument->name.string);
        if (local != NULL) {
            *local = argument->value;
        } else if (kwargs != NULL) {
            vm_set(vm, *kwargs, argument->name, argument->value);
        } else {
            vm_fail(vm, "unexpected argument '%.*s' for the macro '%.*s'",
                    STR_ARG(argument->name.string), STR_ARG(node->literal.string));
        }
    }
}

static void bind_defaults(jinja_vm *vm, const ast_node *node) {
    for (const ast_node *parameter = node->items; parameter != NULL; parameter = parameter->next) {
        value *local = &vm->frame->locals[parameter->symbol->index];
        if (!is_given(*local)) {
            *local = (value){.string = parameter->literal.string};
            *local = parameter->a != NULL ? eval_expression(vm, parameter->a) : *local;
        }
    }
}

value macro_call(jinja_vm *vm, const macro_closure *macro, const call_arguments *arguments) {
    const size_t line = vm->line;
    frame *back = vm->frame;
    frame_enter(vm, macro->node->scope, macro->outer);
    bind_positional(vm, macro->node, arguments);
    bind_named(vm, macro->node, arguments);
    bind_defaults(vm, macro->node);
    const value saved_output = eval_capture_begin(vm);
    eval_statements(vm, macro->node->body);
    frame_leave(vm, back);
    vm->line = line;
    return eval_capture_end(vm, saved_output);
}

value macro_attribute(jinja_vm *vm, const macro_closure *macro, str name) {
    if (!str_is(name, "arguments")) {
        return str_is(name, "name") ? macro->node->literal : (value){0};
    }
    const value names = vm_list(vm);
    for (const ast_node *item = macro->node->items; item != NULL; item = item->next) {
        vm_push(vm, names, item->literal);
    }
    return with_flavor(names, FLAVOR_TUPLE);
}
