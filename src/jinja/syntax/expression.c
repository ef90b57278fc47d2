/* expression.c: expressions, from the loosest binding to the tightest:
 * if-else, or, and, not, comparisons, + -, ~, * / // %, **, filters and tests, signs, postfixes. */
#include "jinja/syntax/parser.h"

#include "jinja/python/str.h"

typedef enum { LEVEL_COMPARE, LEVEL_SUM, LEVEL_CONCAT, LEVEL_PRODUCT, LEVEL_POWER, N_LEVELS } level;

static const struct {
    const char *spelling;
    level level;
    py_operator op;
} operators[] = {
    {"==", LEVEL_COMPARE, OP_EQUAL},  {"!=", LEVEL_COMPARE, OP_NOT_EQUAL},
    {"<", LEVEL_COMPARE, OP_LESS},    {"<=", LEVEL_COMPARE, OP_LESS_EQUAL},
    {">", LEVEL_COMPARE, OP_GREATER}, {">=", LEVEL_COMPARE, OP_GREATER_EQUAL},
    {"in", LEVEL_COMPARE, OP_IN},     {"not", LEVEL_COMPARE, OP_NOT_IN},
    {"+", LEVEL_SUM, OP_ADD},         {"-", LEVEL_SUM, OP_SUBTRACT},
    {"~", LEVEL_CONCAT, OP_CONCAT},   {"*", LEVEL_PRODUCT, OP_MULTIPLY},
    {"/", LEVEL_PRODUCT, OP_DIVIDE},  {"//", LEVEL_PRODUCT, OP_FLOOR_DIVIDE},
    {"%", LEVEL_PRODUCT, OP_MODULO},  {"**", LEVEL_POWER, OP_POWER},
};

static ast_node *constant(parser *p, value literal) {
    ast_node *node = parser_node(p, NODE_CONSTANT, NULL, NULL);
    node->literal = literal;
    return node;
}

static ast_node *container(parser *p, ast_kind kind, ast_node *items) {
    ast_node *node = parser_node(p, kind, NULL, NULL);
    node->items = items;
    while (items != NULL && (items->kind == NODE_CONSTANT || items->literal_number > 0)) {
        items = items->next;
    }
    node->literal_number = items == NULL ? ++p->program->n_literals : 0;
    return node;
}

static ast_node *parse_container(parser *p, ast_kind kind, const char *closer) {
    node_list items = {0};
    while (parser_next_item(p, &items, closer)) {
        parser_append(&items, parse_expression(p));
        if (kind == NODE_DICT) {
            parser_expect(p, ":");
            parser_append(&items, parse_expression(p));
        }
    }
    return container(p, kind, items.first);
}

static ast_node *parse_name(parser *p) {
    if (parser_take(p, "true") || parser_take(p, "True")) {
        return constant(p, value_bool(true));
    }
    if (parser_take(p, "false") || parser_take(p, "False")) {
        return constant(p, value_bool(false));
    }
    if (parser_take(p, "none") || parser_take(p, "None")) {
        return constant(p, value_null());
    }
    const value name = parser_expect_kind(p, LEX_NAME, "an expression")->literal;
    ast_node *node = parser_node(p, NODE_NAME, NULL, NULL);
    node->symbol = parser_mention(p, name, MENTION_READ);
    return node;
}

static ast_node *parse_primary(parser *p) {
    if (p->token->kind == LEX_NUMBER) {
        return constant(p, parser_advance(p)->literal);
    }
    if (p->token->kind == LEX_STRING) {
        value text = PYSTR("");
        while (p->token->kind == LEX_STRING) {
            text = pystr_concat(p->vm, text, parser_advance(p)->literal);
        }
        /* Without `origins`, so that no rendering grows the shared program's string in place. */
        return constant(p, value_str(text.string));
    }
    if (parser_take(p, "(")) {
        ast_node *node = parser_at(p, ")") ? container(p, NODE_TUPLE, NULL) : parse_tuple(p, true);
        parser_expect(p, ")");
        return node;
    }
    if (parser_take(p, "[")) {
        return parse_container(p, NODE_LIST, "]");
    }
    return parser_take(p, "{") ? parse_container(p, NODE_DICT, "}") : parse_name(p);
}

/* What follows the opening parenthesis. */
static ast_node *parse_arguments(parser *p) {
    node_list arguments = {0};
    bool seen_named = false;
    while (parser_next_item(p, &arguments, ")")) {
        const ast_kind kind = parser_take(p, "*")    ? NODE_SPREAD
                              : parser_take(p, "**") ? NODE_SPREAD_MAP
                                                     : NODE_ARGUMENT;
        ast_node *argument = parser_node(p, kind, NULL, NULL);
        const lex_token *second = p->token->next;
        if (p->token->kind == LEX_NAME && second->kind == LEX_SIGN &&
            str_is(second->spelling, "=")) {
            argument->literal = parser_advance(p)->literal;
            parser_advance(p);
            seen_named = true;
        } else if (kind == NODE_ARGUMENT && seen_named) {
            vm_fail(p->vm, "a positional argument follows a named one");
        }
        argument->a = parse_expression(p);
        parser_append(&arguments, argument);
    }
    return arguments.first;
}

static ast_node *parse_call(parser *p, ast_node *callee) {
    ast_node *node = parser_node(p, NODE_CALL, callee, NULL);
    node->items = parse_arguments(p);
    return node;
}

static ast_node *parse_slice_bound(parser *p) {
    return parser_at(p, ":") || parser_at(p, "]") ? constant(p, value_null()) : parse_expression(p);
}

static ast_node *parse_subscript(parser *p, ast_node *owner) {
    ast_node *key = parser_at(p, ":") ? constant(p, value_null()) : parse_expression(p);
    ast_node *node = NULL;
    if (parser_take(p, ":")) {
        node = parser_node(p, NODE_SLICE, key, parse_slice_bound(p));
        node->c = parser_take(p, ":") ? parse_slice_bound(p) : constant(p, value_null());
        node->items = owner;
    } else {
        node = parser_node(p, NODE_SUBSCRIPT, owner, key);
    }
    parser_expect(p, "]");
    return node;
}

static ast_node *parse_dot(parser *p, ast_node *owner) {
    if (p->token->literal.kind == VALUE_INT) {
        return parser_node(p, NODE_SUBSCRIPT, owner, parse_primary(p));
    }
    ast_node *node = parser_node(p, NODE_DOT, owner, NULL);
    node->literal = parser_expect_kind(p, LEX_NAME, "a name after the dot")->literal;
    return node;
}

static ast_node *parse_postfixes(parser *p, ast_node *node) {
    for (;;) {
        if (parser_take(p, ".")) {
            node = parse_dot(p, node);
        } else if (parser_take(p, "[")) {
            node = parse_subscript(p, node);
        } else if (parser_take(p, "(")) {
            node = parse_call(p, node);
        } else {
            return node;
        }
    }
}

static ast_node *parse_function_name(parser *p, ast_kind kind, ast_node *input) {
    const value name = parser_expect_kind(p, LEX_NAME, "the name of a filter or test")->literal;
    ast_node *node = parser_node(p, kind, input, NULL);
    node->literal = name;
    node->function =
        kind == NODE_FILTER ? builtin_find_filter(name.string) : builtin_find_test(name.string);
    if (node->function == NULL && p->unknown == NULL && p->branch_scope == NULL) {
        p->unknown = node;
    }
    return node;
}

ast_node *parse_filter(parser *p, ast_node *input) {
    ast_node *node = parse_function_name(p, NODE_FILTER, input);
    node->items = parser_take(p, "(") ? parse_arguments(p) : NULL;
    return node;
}

static bool at_bare_argument(const parser *p) {
    if (p->token->kind == LEX_NAME) {
        return !parser_at(p, "else") && !parser_at(p, "or") && !parser_at(p, "and");
    }
    return p->token->kind > LEX_SIGN || parser_at(p, "[") || parser_at(p, "{");
}

static ast_node *parse_test(parser *p, ast_node *input) {
    const bool negated = parser_take(p, "not");
    ast_node *node = parse_function_name(p, NODE_TEST, input);
    if (parser_take(p, "(")) {
        node->items = parse_arguments(p);
    } else if (at_bare_argument(p)) {
        node->items = parser_node(p, NODE_ARGUMENT, parse_postfixes(p, parse_primary(p)), NULL);
    }
    return negated ? parser_node(p, NODE_NOT, node, NULL) : node;
}

static ast_node *parse_signed(parser *p) {
    vm_enter(p->vm);
    const bool minus = parser_take(p, "-");
    ast_node *node = minus || parser_take(p, "+")
                         ? parser_node(p, minus ? NODE_MINUS : NODE_PLUS, parse_signed(p), NULL)
                         : parse_postfixes(p, parse_primary(p));
    vm_leave(p->vm);
    return node;
}

static ast_node *parse_filtered(parser *p) {
    vm_enter(p->vm);
    ast_node *node = parse_signed(p);
    for (;;) {
        if (parser_take(p, "|")) {
            node = parse_filter(p, node);
        } else if (parser_take(p, "is")) {
            node = parse_test(p, node);
        } else if (parser_take(p, "(")) {
            node = parse_call(p, node);
        } else {
            vm_leave(p->vm);
            return node;
        }
    }
}

/* A node for the next operator, if it is one of this level. */
static ast_node *take_operator(parser *p, level wanted) {
    for (size_t i = 0; i < COUNT_OF(operators); i++) {
        if (operators[i].level == wanted && parser_take(p, operators[i].spelling)) {
            ast_node *node = parser_node(p, NODE_BINARY, NULL, NULL);
            node->op = operators[i].op;
            if (node->op == OP_NOT_IN) {
                parser_expect(p, "in");
            }
            return node;
        }
    }
    return NULL;
}

static ast_node *parse_binary(parser *p, level at) {
    if (at == N_LEVELS) {
        return parse_filtered(p);
    }
    vm_enter(p->vm);
    ast_node *left = parse_binary(p, at + 1);
    node_list comparisons = {0};
    for (ast_node *node = take_operator(p, at); node != NULL; node = take_operator(p, at)) {
        node->b = parse_binary(p, at + 1);
        if (at == LEVEL_COMPARE) {
            parser_append(&comparisons, node);
        } else {
            node->a = left;
            left = node;
        }
    }
    if (comparisons.first != NULL) {
        left = parser_node(p, NODE_COMPARE, left, NULL);
        left->items = comparisons.first;
    }
    vm_leave(p->vm);
    return left;
}

static ast_node *parse_not(parser *p) {
    vm_enter(p->vm);
    ast_node *node = parser_take(p, "not") ? parser_node(p, NODE_NOT, parse_not(p), NULL)
                                           : parse_binary(p, LEVEL_COMPARE);
    vm_leave(p->vm);
    return node;
}

static ast_node *parse_and(parser *p) {
    ast_node *node = parse_not(p);
    while (parser_take(p, "and")) {
        node = parser_node(p, NODE_AND, node, parse_not(p));
    }
    return node;
}

static ast_node *parse_or(parser *p) {
    ast_node *node = parse_and(p);
    while (parser_take(p, "or")) {
        node = parser_node(p, NODE_OR, node, parse_and(p));
    }
    return node;
}

ast_node *parse_expression(parser *p) {
    vm_enter(p->vm);
    const ast_node *unknown = p->unknown;
    ast_node *node = parse_or(p);
    while (parser_take(p, "if")) {
        node = parser_node(p, NODE_CHOICE, node, parse_or(p));
        node->c = parser_take(p, "else") ? parse_expression(p) : constant(p, (value){0});
        p->unknown = unknown;
    }
    vm_leave(p->vm);
    return node;
}

ast_node *parse_tuple(parser *p, bool allow_choice) {
    node_list items = {0};
    bool has_comma = false;
    do {
        parser_append(&items, allow_choice ? parse_expression(p) : parse_or(p));
        if (!parser_take(p, ",")) {
            break;
        }
        has_comma = true;
    } while (p->token->kind >= LEX_NAME && !parser_at(p, ")"));
    return has_comma ? container(p, NODE_TUPLE, items.first) : items.first;
}
