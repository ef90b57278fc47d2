/* expression.c: the value of an expression. */
#include "jinja/eval/eval.h"

#include "jinja/eval/loop.h"
#include "jinja/eval/macro.h"
#include "jinja/eval/objects.h"

/* A call with no more arguments than this allocates nothing for them. */
enum { N_INLINE_ARGUMENTS = 4 };

typedef struct {
    call_arguments all;
    size_t capacity_items;
    call_argument inline_items[N_INLINE_ARGUMENTS];
} argument_buffer;

static void add_argument(jinja_vm *vm, argument_buffer *buffer, value name, value v) {
    call_arguments *all = &buffer->all;
    if (all->n_items == buffer->capacity_items) {
        buffer->capacity_items *= 2;
        call_argument *grown = vm_alloc(vm, buffer->capacity_items, sizeof *grown);
        all->items = memcpy(grown, all->items, all->n_items * sizeof *grown);
    }
    all->items[all->n_items++] = (call_argument){name, v};
}

static void eval_arguments(jinja_vm *vm, const ast_node *site, argument_buffer *buffer) {
    buffer->all = (call_arguments){buffer->inline_items, 0};
    buffer->capacity_items = N_INLINE_ARGUMENTS;
    for (const ast_node *node = site->items; node != NULL; node = node->next) {
        const value v = eval_expression(vm, node->a);
        if (node->kind == NODE_ARGUMENT) {
            add_argument(vm, buffer, node->literal, v);
            continue;
        }
        const bool is_map = node->kind == NODE_SPREAD_MAP;
        if (is_map && v.kind != VALUE_DICT) {
            py_wrong_type(vm, v, "a mapping after **");
        }
        const py_sequence items = py_iterate(vm, v);
        for (size_t i = 0; i < items.n_items; i++) {
            const value item = py_sequence_at(items, i);
            add_argument(vm, buffer, is_map ? py_as_string(vm, item) : (value){0},
                         is_map ? value_at(v, i) : item);
        }
    }
    vm->line = site->line;
}

static value call_value(jinja_vm *vm, value callee, const call_arguments *arguments) {
    switch (callee.flavor) {
    case FLAVOR_MACRO:
        return macro_call(vm, callee.object, arguments);
    case FLAVOR_FUNCTION: {
        const bound_builtin *bound = callee.object;
        return builtin_call(vm, bound->function, bound->self, arguments);
    }
    case FLAVOR_LOOP:
        return builtin_call(vm, &loop_recursion, callee, arguments);
    case FLAVOR_JOINER:
        return builtin_call(vm, &builtin_joiner_call, callee, arguments);
    default:
        py_wrong_type(vm, callee, "something to call");
    }
}

/* `ns.list.append(x)` and `ns.list.pop(0)` give the namespace another list, and so change none.
 * False for any other call. */
static bool call_in_namespace(jinja_vm *vm, const ast_node *method, value list,
                              const call_arguments *arguments, value *out) {
    const ast_node *field = method->a;
    if (list.kind != VALUE_LIST || py_is_tuple(list) || field->kind != NODE_DOT ||
        field->a->kind != NODE_NAME || arguments->n_items != 1) {
        return false;
    }
    const value space = eval_expression(vm, field->a), argument = arguments->items[0].value;
    const bool pops = str_is(method->literal.string, "pop") && argument.kind == VALUE_INT &&
                      argument.integer == 0 && value_count(list) > 0;
    if (space.flavor != FLAVOR_NAMESPACE || !(pops || str_is(method->literal.string, "append"))) {
        return false;
    }
    const value added = vm_list(vm);
    vm_push(vm, added, argument);
    vm_set(vm, py_namespace_dict(space), field->literal,
           pops ? vm_slice(vm, list, 1, value_count(list)) : py_binary(vm, OP_ADD, list, added));
    *out = pops ? value_at(list, 0) : value_null();
    return true;
}

/* Out of line, as are the other users of a buffer, to keep the recursion's frames small. */
static __attribute__((noinline)) value eval_call(jinja_vm *vm, const ast_node *node) {
    argument_buffer buffer;
    if (node->a->kind != NODE_DOT) {
        const value callee = eval_expression(vm, node->a);
        eval_arguments(vm, node, &buffer);
        return call_value(vm, callee, &buffer.all);
    }
    const value owner = eval_expression(vm, node->a->a);
    const builtin *method = objects_find_method(owner, node->a->literal.string);
    eval_arguments(vm, node, &buffer);
    if (method != NULL && method->run != NULL) {
        return builtin_call(vm, method, owner, &buffer.all);
    }
    value result = {0};
    if (call_in_namespace(vm, node->a, owner, &buffer.all, &result)) {
        return result;
    }
    return call_value(vm, py_dot(vm, owner, node->a->literal), &buffer.all);
}

/* A filter or a test. */
static __attribute__((noinline)) value apply(jinja_vm *vm, const ast_node *node, value input) {
    argument_buffer buffer;
    eval_arguments(vm, node, &buffer);
    if (node->function == NULL) {
        builtin_fail_unknown(vm, node->kind == NODE_TEST, node->literal.string);
    }
    return builtin_call(vm, node->function, input, &buffer.all);
}

value eval_block_filters(jinja_vm *vm, const ast_node *filter, value text) {
    if (filter == NULL) {
        return text;
    }
    vm_enter(vm);
    text = apply(vm, filter, eval_block_filters(vm, filter->a, text));
    vm_leave(vm);
    return text;
}

static value eval_container(jinja_vm *vm, const ast_node *node) {
    if (node->literal_number > 0 && value_is_set(vm->literals[node->literal_number - 1])) {
        return vm->literals[node->literal_number - 1];
    }
    value out = node->kind == NODE_DICT ? vm_dict(vm) : vm_list(vm);
    for (const ast_node *item = node->items; item != NULL; item = item->next) {
        const value v = eval_expression(vm, item);
        if (node->kind == NODE_DICT) {
            item = item->next;
            vm_set(vm, out, v, eval_expression(vm, item));
        } else {
            vm_push(vm, out, v);
        }
    }
    out.flavor = node->kind == NODE_TUPLE ? FLAVOR_TUPLE : FLAVOR_PLAIN;
    if (node->literal_number > 0) {
        vm->literals[node->literal_number - 1] = out;
    }
    return out;
}

static value eval_slice(jinja_vm *vm, const ast_node *node) {
    const value owner = eval_expression(vm, node->items);
    const value start = eval_expression(vm, node->a);
    const value stop = eval_expression(vm, node->b);
    return py_slice(vm, owner, start, stop, eval_expression(vm, node->c));
}

static value eval_comparisons(jinja_vm *vm, const ast_node *node, value left) {
    for (const ast_node *link = node->items; link != NULL; link = link->next) {
        const value right = eval_expression(vm, link->b);
        if (!py_compare(vm, link->op, left, right)) {
            return value_bool(false);
        }
        left = right;
    }
    return value_bool(true);
}

/* The nodes that start by evaluating `a`. */
static value eval_operator(jinja_vm *vm, const ast_node *node) {
    const value a = eval_expression(vm, node->a);
    vm->line = node->line;
    switch (node->kind) {
    case NODE_DOT:
        return py_dot(vm, a, node->literal);
    case NODE_SUBSCRIPT:
        return py_subscript(vm, a, eval_expression(vm, node->b));
    case NODE_FILTER:
    case NODE_TEST:
        return apply(vm, node, a);
    case NODE_NOT:
        return value_bool(!py_truth(a));
    case NODE_MINUS:
        return py_negate(vm, a);
    case NODE_PLUS:
        return py_binary(vm, OP_SUBTRACT, a, value_int(0));
    case NODE_AND:
    case NODE_OR:
        return py_truth(a) == (node->kind == NODE_AND) ? eval_expression(vm, node->b) : a;
    case NODE_COMPARE:
        return eval_comparisons(vm, node, a);
    default:
        ASSERT(node->kind == NODE_BINARY);
        return py_binary(vm, node->op, a, eval_expression(vm, node->b));
    }
}

static value eval_node(jinja_vm *vm, const ast_node *node) {
    switch (node->kind) {
    case NODE_CONSTANT:
        return node->literal;
    case NODE_NAME:
        return frame_read(vm, node->symbol);
    case NODE_LIST:
    case NODE_TUPLE:
    case NODE_DICT:
        return eval_container(vm, node);
    case NODE_SLICE:
        return eval_slice(vm, node);
    case NODE_CALL:
        return eval_call(vm, node);
    case NODE_CHOICE:
        return eval_expression(vm, py_truth(eval_expression(vm, node->b)) ? node->a : node->c);
    case NODE_MACRO:
        return macro_create(vm, node);
    default:
        return eval_operator(vm, node);
    }
}

value eval_expression(jinja_vm *vm, const ast_node *node) {
    vm_enter(vm);
    const value v = eval_node(vm, node);
    vm_leave(vm);
    return v;
}
