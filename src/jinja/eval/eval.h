/* eval.h: running a program's nodes. */
#pragma once
#include "jinja/syntax/ast.h"

/* One run of a scope. */
struct frame {
    const ast_scope *scope;
    frame *parent; /* that of the enclosing scope; among spare frames, the next one */
    bool is_captured;
    size_t n_locals;
    value locals[];
};

typedef enum { FLOW_ON, FLOW_BREAK, FLOW_CONTINUE } eval_flow;

/* Variables (frame.c) */

/* Makes a frame the current one. Leaving it makes `back` current, and recycles it. */
frame *frame_enter(jinja_vm *vm, const ast_scope *scope, frame *parent);
void frame_leave(jinja_vm *vm, frame *back);
void frame_clear(frame *f);
/* The current frame, which is never recycled from now on. */
frame *frame_capture(jinja_vm *vm);
value frame_read(jinja_vm *vm, const ast_symbol *symbol);
void frame_assign(jinja_vm *vm, const ast_node *target, value v);

/* Nodes (expression.c, statement.c) */

value eval_expression(jinja_vm *vm, const ast_node *node);
/* Applies the filters of a block to its output. */
value eval_block_filters(jinja_vm *vm, const ast_node *filter, value text);
eval_flow eval_statements(jinja_vm *vm, const ast_node *first);
/* Between these two, output goes to a string of its own. */
value eval_capture_begin(jinja_vm *vm);
value eval_capture_end(jinja_vm *vm, value saved_output);
