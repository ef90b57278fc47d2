/* statement.c: running statements, which write to the output. */
#include "jinja/eval/eval.h"

#include "jinja/eval/loop.h"
#include "jinja/python/str.h"

value eval_capture_begin(jinja_vm *vm) {
    const value saved_output = vm->output;
    vm->output = PYSTR("");
    return saved_output;
}

value eval_capture_end(jinja_vm *vm, value saved_output) {
    const value captured = vm->output;
    vm->output = saved_output;
    return captured;
}

/* Printing and assigning take a block or an expression. A `break` leaves a block unfinished. */
static eval_flow eval_source(jinja_vm *vm, const ast_node *source, value *out) {
    if (source->kind != NODE_CAPTURE) {
        *out = eval_expression(vm, source);
        return FLOW_ON;
    }
    frame *outer = vm->frame;
    frame_enter(vm, source->scope, outer);
    const value saved_output = eval_capture_begin(vm);
    const eval_flow flow = eval_statements(vm, source->body);
    *out = eval_block_filters(vm, source->a, eval_capture_end(vm, saved_output));
    frame_leave(vm, outer);
    return flow;
}

static eval_flow run_print_or_set(jinja_vm *vm, const ast_node *node) {
    value v = {0};
    const eval_flow flow = eval_source(vm, node->kind == NODE_SET ? node->b : node->a, &v);
    vm->line = node->line;
    if (flow == FLOW_ON && node->kind == NODE_SET) {
        frame_assign(vm, node->a, v);
    } else if (flow == FLOW_ON) {
        pystr_append(vm, &vm->output, py_str(vm, v));
    }
    return flow;
}

static eval_flow run_if(jinja_vm *vm, const ast_node *node) {
    for (const ast_node *branch = node->items; branch != NULL; branch = branch->next) {
        vm->line = branch->line;
        if (branch->a == NULL || py_truth(eval_expression(vm, branch->a))) {
            return eval_statements(vm, branch->body);
        }
    }
    return FLOW_ON;
}

static eval_flow run_block(jinja_vm *vm, const ast_node *node) {
    frame *outer = vm->frame;
    frame *inner = frame_enter(vm, node->scope, outer);
    for (const ast_node *assignment = node->items; assignment != NULL;
         assignment = assignment->next) {
        vm->frame = outer;
        const value v = eval_expression(vm, assignment->b);
        vm->frame = inner;
        frame_assign(vm, assignment->a, v);
    }
    const eval_flow flow = eval_statements(vm, node->body);
    frame_leave(vm, outer);
    return flow;
}

static eval_flow run_statement(jinja_vm *vm, const ast_node *node) {
    switch (node->kind) {
    case NODE_IF:
        return run_if(vm, node);
    case NODE_FOR:
        return loop_run(vm, node, eval_expression(vm, node->b), vm->frame, 0);
    case NODE_BLOCK:
        return run_block(vm, node);
    case NODE_BREAK:
        return FLOW_BREAK;
    case NODE_CONTINUE:
        return FLOW_CONTINUE;
    default:
        return run_print_or_set(vm, node);
    }
}

eval_flow eval_statements(jinja_vm *vm, const ast_node *first) {
    vm_enter(vm);
    eval_flow flow = FLOW_ON;
    for (const ast_node *node = first; node != NULL && flow == FLOW_ON; node = node->next) {
        vm->line = node->line;
        flow = run_statement(vm, node);
    }
    vm_leave(vm);
    return flow;
}
