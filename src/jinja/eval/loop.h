/* loop.h: the `for` tag and its `loop` object. */
#pragma once
#include "jinja/eval/eval.h"

typedef struct loop_state loop_state;

extern const builtin loop_methods[];
extern const builtin loop_recursion;

/* `outer` is the frame of the scope that holds the tag. */
eval_flow loop_run(jinja_vm *vm, const ast_node *node, value items, frame *outer, size_t depth);
size_t loop_length(jinja_vm *vm, loop_state *loop);
value loop_attribute(jinja_vm *vm, loop_state *loop, str name);
