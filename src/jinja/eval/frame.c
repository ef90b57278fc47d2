/* frame.c: variables. Frames are recycled, so that loops and calls take no memory as they run. */
#include "jinja/eval/eval.h"

void frame_clear(frame *f) {
    for (size_t i = 0; i < f->n_locals; i++) {
        f->locals[i].flavor = FLAVOR_OMITTED;
    }
}

frame *frame_enter(jinja_vm *vm, const ast_scope *scope, frame *parent) {
    frame *f = vm->spare_frames[scope->index];
    if (f != NULL) {
        vm->spare_frames[scope->index] = f->parent;
    } else {
        const size_t n_locals = value_count(scope->symbols);
        f = vm_alloc(vm, 1, sizeof *f + n_locals * sizeof(value));
        f->scope = scope;
        f->n_locals = n_locals;
    }
    f->parent = parent;
    frame_clear(f);
    vm->frame = f;
    return f;
}

void frame_leave(jinja_vm *vm, frame *back) {
    frame *f = vm->frame;
    if (!f->is_captured) {
        f->parent = vm->spare_frames[f->scope->index];
        vm->spare_frames[f->scope->index] = f;
    }
    vm->frame = back;
}

frame *frame_capture(jinja_vm *vm) {
    for (frame *f = vm->frame; f != NULL && !f->is_captured; f = f->parent) {
        f->is_captured = true;
    }
    return vm->frame;
}

value frame_read(jinja_vm *vm, const ast_symbol *symbol) {
    for (const frame *f = vm->frame;; f = f->parent) {
        if (f->scope != symbol->scope) {
            continue;
        }
        if (is_given(f->locals[symbol->index])) {
            return f->locals[symbol->index];
        }
        if (symbol->outer == NULL) {
            break;
        }
        symbol = symbol->outer;
    }
    const size_t index =
        symbol->hides_variables ? SIZE_MAX : value_find_key(vm->variables, symbol->name);
    return index != SIZE_MAX ? value_at(vm->variables, index)
                             : (value){.string = symbol->name.string};
}

static void unpack(jinja_vm *vm, const ast_node *targets, value v) {
    const py_sequence items = py_iterate(vm, v);
    size_t n_targets = 0;
    for (const ast_node *target = targets; target != NULL; target = target->next) {
        n_targets++;
    }
    if (n_targets != items.n_items) {
        vm_fail(vm, "cannot unpack %zu values into %zu variables", items.n_items, n_targets);
    }
    for (size_t i = 0; targets != NULL; targets = targets->next, i++) {
        frame_assign(vm, targets, py_sequence_at(items, i));
    }
}

void frame_assign(jinja_vm *vm, const ast_node *target, value v) {
    if (target->kind == NODE_NAME) {
        vm->frame->locals[target->symbol->index] = v;
    } else if (target->kind == NODE_TUPLE) {
        unpack(vm, target->items, v);
    } else {
        const value owner = frame_read(vm, target->a->symbol);
        if (owner.flavor != FLAVOR_NAMESPACE) {
            py_wrong_type(vm, owner, "a namespace to assign to");
        }
        vm_set(vm, py_namespace_dict(owner), target->literal, v);
    }
}
