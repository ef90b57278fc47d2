/* scan.c: recognises the two kinds of loop by their shape. */
#include "jinja/eval/scan.h"

enum { MAX_CONDITION_NODES = 32 };

/* The last list that a loop has searched. */
struct scan_memo {
    const ast_node *loop;
    value items;
    size_t n_from_match; /* items from the last match on; SIZE_MAX if none matches */
    scan_memo *next;
};

/* The branches of a loop whose body is one `if`, and which does not look at `loop`; or NULL. */
static const ast_node *branches_of(const ast_node *loop) {
    const bool is_plain = loop->a->kind == NODE_NAME && loop->items == NULL && loop->c == NULL &&
                          !loop->symbol->is_used;
    const ast_node *body = loop->body;
    return is_plain && body != NULL && body->next == NULL && body->kind == NODE_IF ? body->items
                                                                                   : NULL;
}

/* Whether `node` is a name or a fixed field of one, and the name is the loop's variable or not. */
static bool reads(const ast_node *loop, const ast_node *node, bool reads_item) {
    const bool is_field =
        node->kind == NODE_DOT || (node->kind == NODE_SUBSCRIPT && node->b->kind == NODE_CONSTANT);
    const ast_node *name = is_field ? node->a : node;
    return name->kind == NODE_NAME && (name->symbol == loop->a->symbol) == reads_item;
}

/* A flag, or its negation, that is the same in each pass unless the body changes it. */
static bool is_flag(const ast_node *loop, const ast_node *condition) {
    return reads(loop, condition->kind == NODE_NOT ? condition->a : condition, false);
}

bool scan_may_idle(const ast_node *loop) {
    const ast_node *branch = branches_of(loop);
    return branch != NULL && is_flag(loop, branch->a);
}

bool scan_is_idle(jinja_vm *vm, const ast_node *loop) {
    for (const ast_node *branch = branches_of(loop); branch != NULL; branch = branch->next) {
        if (branch->a != NULL && !is_flag(loop, branch->a)) {
            return false;
        }
        vm->line = branch->line;
        if (branch->a == NULL || py_truth(eval_expression(vm, branch->a))) {
            return branch->body == NULL;
        }
    }
    return true;
}

static bool depends_on_item_alone(const ast_node *loop, const ast_node *node, size_t *n_nodes) {
    if (++*n_nodes > MAX_CONDITION_NODES) {
        return false;
    }
    switch (node->kind) {
    case NODE_CONSTANT:
        return true;
    case NODE_NOT:
    case NODE_TEST:
        return node->items == NULL && depends_on_item_alone(loop, node->a, n_nodes);
    case NODE_AND:
    case NODE_OR:
        return depends_on_item_alone(loop, node->a, n_nodes) &&
               depends_on_item_alone(loop, node->b, n_nodes);
    case NODE_COMPARE:
        return node->items->next == NULL && depends_on_item_alone(loop, node->a, n_nodes) &&
               depends_on_item_alone(loop, node->items->b, n_nodes);
    default:
        return reads(loop, node, true);
    }
}

/* Running its body once is then as good as running it for each match. */
static bool is_search(const ast_node *loop) {
    const ast_node *branch = branches_of(loop);
    if (branch == NULL || branch->next != NULL) {
        return false;
    }
    for (const ast_node *set = branch->body; set != NULL; set = set->next) {
        if (set->kind != NODE_SET || set->a->kind != NODE_DOT || set->b->kind != NODE_CONSTANT) {
            return false;
        }
    }
    size_t n_nodes = 0;
    return depends_on_item_alone(loop, branch->a, &n_nodes);
}

/* Namespaces and generators can change; dicts, lists and scalars cannot. */
static bool is_fixed(jinja_vm *vm, value item) {
    vm_spend(vm, 1 + value_count(item));
    bool has_object = item.kind == VALUE_OBJECT;
    for (size_t i = 0; i < value_count(item); i++) {
        has_object |= value_at(item, i).kind == VALUE_OBJECT;
    }
    return !has_object;
}

static scan_memo *memo_of(jinja_vm *vm, const ast_node *loop) {
    scan_memo **link = &vm->scans;
    for (; *link != NULL && (*link)->loop != loop; link = &(*link)->next) {
        vm_spend(vm, 1);
    }
    if (*link == NULL) {
        *link = vm_alloc(vm, 1, sizeof **link);
        (*link)->loop = loop;
    }
    return *link;
}

static bool search(jinja_vm *vm, scan_memo *memo, value items) {
    const ast_node *branch = branches_of(memo->loop);
    size_t n_from_match = SIZE_MAX;
    for (size_t i = 0; i < value_count(items); i++) {
        if (!is_fixed(vm, value_at(items, i))) {
            return false;
        }
        frame_assign(vm, memo->loop->a, value_at(items, i));
        vm->line = branch->line;
        if (py_truth(eval_expression(vm, branch->a))) {
            n_from_match = value_count(items) - i;
        }
    }
    memo->items = vm_slice(vm, items, 0, value_count(items));
    memo->n_from_match = n_from_match;
    return true;
}

value scan_narrow(jinja_vm *vm, const ast_node *loop, value items) {
    /* Only a slice can be a tail of what was searched before. */
    if (items.kind != VALUE_LIST || loop->b->kind != NODE_SLICE || !is_search(loop)) {
        return items;
    }
    scan_memo *memo = memo_of(vm, loop);
    if (!value_list_is_tail(items, memo->items) && !search(vm, memo, items)) {
        return items;
    }
    const size_t n_items = value_count(items);
    const bool has_match = memo->n_from_match <= n_items;
    const size_t begin = has_match ? n_items - memo->n_from_match : 0;
    return vm_slice(vm, items, begin, begin + has_match);
}
