/* macro.h: macros, which see the variables of the scope that defines them. */
#pragma once
#include "jinja/eval/eval.h"

typedef struct macro_closure macro_closure;

value macro_create(jinja_vm *vm, const ast_node *node);
value macro_call(jinja_vm *vm, const macro_closure *macro, const call_arguments *arguments);
value macro_attribute(jinja_vm *vm, const macro_closure *macro, str name);
