/* loop.c: loops. A loop's condition is tested as late as possible, because it may read a namespace
 * that the body changes. Only `loop.last`, `loop.length` and their kin look ahead. */
#include "jinja/eval/loop.h"

#include "jinja/eval/scan.h"

struct loop_state {
    const ast_node *node;
    frame *outer;
    size_t depth;
    const ast_node *condition; /* NULL once `source` holds only items that meet it */
    py_sequence source;
    size_t n_read;   /* of `source` */
    size_t n_passes; /* the running one included */
    value previous;
    value current;
    value upcoming; /* OMITTED unless it was looked at */
    value last_changed;
};

static bool meets_condition(jinja_vm *vm, const loop_state *loop, const ast_node *condition,
                            value item) {
    frame *back = vm->frame;
    frame_enter(vm, condition->scope, loop->outer);
    frame_assign(vm, condition->b, item);
    const bool met = py_truth(eval_expression(vm, condition->a));
    frame_leave(vm, back);
    return met;
}

/* The next item, or OMITTED at the end. */
static value peek(jinja_vm *vm, loop_state *loop) {
    while (!is_given(loop->upcoming) && loop->n_read < loop->source.n_items) {
        const value item = py_sequence_at(loop->source, loop->n_read++);
        if (loop->condition == NULL || meets_condition(vm, loop, loop->condition, item)) {
            loop->upcoming = item;
        }
    }
    return loop->upcoming;
}

static value take(jinja_vm *vm, loop_state *loop) {
    const value item = peek(vm, loop);
    loop->upcoming = OMITTED;
    return item;
}

size_t loop_length(jinja_vm *vm, loop_state *loop) {
    if (loop->condition != NULL) {
        const value rest = vm_list(vm);
        for (value item = take(vm, loop); is_given(item); item = take(vm, loop)) {
            vm_push(vm, rest, item);
        }
        loop->condition = NULL;
        loop->source = py_iterate(vm, rest);
        loop->n_read = 0;
    }
    return loop->n_passes + is_given(loop->upcoming) + (loop->source.n_items - loop->n_read);
}

value loop_attribute(jinja_vm *vm, loop_state *loop, str name) {
    /* The counters come in pairs: one from 1, and one from 0 whose name ends in that digit. */
    const bool from_zero = str_ends_with(name, STR("0"));
    const str counter = str_slice(name, 0, name.len - from_zero);
    if (str_is(counter, "index")) {
        return value_int((int64_t)(loop->n_passes - from_zero));
    }
    if (str_is(counter, "revindex")) {
        return value_int((int64_t)(loop_length(vm, loop) - loop->n_passes + !from_zero));
    }
    if (str_is(counter, "depth")) {
        return value_int((int64_t)(loop->depth + !from_zero));
    }
    if (str_is(name, "first")) {
        return value_bool(loop->n_passes == 1);
    }
    if (str_is(name, "last")) {
        return value_bool(!is_given(peek(vm, loop)));
    }
    if (str_is(name, "length")) {
        return value_int((int64_t)loop_length(vm, loop));
    }
    if (str_is(name, "previtem")) {
        return loop->previous;
    }
    return str_is(name, "nextitem") && is_given(peek(vm, loop)) ? loop->upcoming : (value){0};
}

eval_flow loop_run(jinja_vm *vm, const ast_node *node, value items, frame *outer, size_t depth) {
    /* A loop object that the template can see may outlive the loop. */
    loop_state unseen;
    loop_state *loop = node->symbol->is_used ? vm_alloc(vm, 1, sizeof *loop) : &unseen;
    *loop = (loop_state){.node = node,
                         .outer = outer,
                         .depth = depth,
                         .condition = node->items,
                         .upcoming = OMITTED};
    frame *back = vm->frame;
    vm->frame = outer;
    if (node->symbol->is_used && (node->is_recursive || node->items != NULL)) {
        frame_capture(vm);
    }
    bool any_completed = false; /* Jinja also runs `else` when every pass was cut short */
    frame *body = frame_enter(vm, node->scope, outer);
    loop->source = py_iterate(vm, scan_narrow(vm, node, items));
    const bool may_idle = scan_may_idle(node);
    for (value item = take(vm, loop); is_given(item); item = take(vm, loop)) {
        loop->previous = loop->current;
        loop->current = item;
        loop->n_passes++;
        vm->line = node->line;
        frame_clear(body);
        if (may_idle && scan_is_idle(vm, node)) {
            break;
        }
        frame_assign(vm, node->a, item);
        if (node->symbol->is_used) {
            body->locals[node->symbol->index] = object_value(FLAVOR_LOOP, loop);
        }
        const eval_flow flow = eval_statements(vm, node->body);
        any_completed |= flow == FLOW_ON;
        if (flow == FLOW_BREAK) {
            break;
        }
    }
    frame_leave(vm, outer);
    const eval_flow flow = any_completed ? FLOW_ON : eval_statements(vm, node->c);
    vm->frame = back;
    return flow;
}

static value recurse(const function_call *c) {
    const loop_state *loop = c->self.object;
    if (!loop->node->is_recursive) {
        vm_fail(c->vm, "only a loop marked 'recursive' can be called");
    }
    const value saved_output = eval_capture_begin(c->vm);
    loop_run(c->vm, loop->node, c->args[0], loop->outer, loop->depth + 1);
    return eval_capture_end(c->vm, saved_output);
}

static value cycle(const function_call *c) {
    const loop_state *loop = c->self.object;
    const value choices = call_positional(c->vm, c->all);
    if (value_count(choices) == 0) {
        vm_fail(c->vm, "'cycle' needs at least one value");
    }
    return value_at(choices, (loop->n_passes - 1) % value_count(choices));
}

static value changed(const function_call *c) {
    loop_state *loop = c->self.object;
    const value before = loop->last_changed;
    loop->last_changed = call_positional(c->vm, c->all);
    return value_bool(py_compare(c->vm, OP_NOT_EQUAL, before, loop->last_changed));
}

const builtin loop_recursion = {"loop", recurse, 1, {"iterable"}, 0};

const builtin loop_methods[] = {
    {"cycle", cycle, VARIADIC, {0}, 0},
    {"changed", changed, VARIADIC, {0}, 0},
    {0},
};
