/* statement.c: the tags. Each parser starts after its tag's name, and stops before the "%}"
 * of its last tag. */
#include "jinja/syntax/parser.h"

#include "jinja/python/str.h"

static ast_node *parse_statement(parser *p);

static bool at_tag_end(const parser *p) {
    return p->token->kind == LEX_TAG_CLOSE;
}

static bool at_inner_tag(const parser *p) {
    const str name = p->token->next->spelling;
    return p->token->kind == LEX_TAG_OPEN &&
           (str_starts_with(name, STR("end")) || str_is(name, "else") || str_is(name, "elif"));
}

static ast_node *parse_statements(parser *p) {
    vm_enter(p->vm);
    node_list statements = {0};
    while (p->token->kind != LEX_END && !at_inner_tag(p)) {
        parser_append(&statements, parse_statement(p));
    }
    vm_leave(p->vm);
    return statements.first;
}

/* From the end of a tag to the name of the tag that continues or ends its block. */
static ast_node *parse_body(parser *p) {
    parser_take(p, ":");
    parser_expect_kind(p, LEX_TAG_CLOSE, "'%}'");
    ast_node *body = parse_statements(p);
    parser_advance(p);
    return body;
}

static ast_node *open_block(parser *p, ast_kind kind) {
    ast_node *node = parser_node(p, kind, NULL, NULL);
    node->scope = parser_open_scope(p);
    return node;
}

static ast_node *close_block(parser *p, ast_node *node, const char *end_tag) {
    node->body = parse_body(p);
    parser_close_scope(p);
    parser_expect(p, end_tag);
    return node;
}

static ast_node *parse_variable(parser *p) {
    static const char *const constants[] = {"true", "false", "none", "True", "False", "None"};
    for (size_t i = 0; i < COUNT_OF(constants); i++) {
        if (parser_at(p, constants[i])) {
            parser_unexpected(p, "a variable");
        }
    }
    ast_node *node = parser_node(p, NODE_NAME, NULL, NULL);
    node->literal = parser_expect_kind(p, LEX_NAME, "a variable")->literal;
    return node;
}

/* What can be assigned to. Its names have no symbols until `bind_target`. */
static ast_node *parse_target(parser *p, bool allow_attribute) {
    vm_enter(p->vm);
    node_list items = {0};
    bool has_comma = false;
    do {
        const bool is_nested = parser_take(p, "(");
        ast_node *item = is_nested ? parse_target(p, false) : parse_variable(p);
        if (is_nested) {
            parser_expect(p, ")");
        } else if (allow_attribute && parser_take(p, ".")) {
            item = parser_node(p, NODE_DOT, item, NULL);
            item->literal = parser_expect_kind(p, LEX_NAME, "a name after the dot")->literal;
        }
        parser_append(&items, item);
        has_comma |= parser_at(p, ",");
    } while (parser_take(p, ",") && !parser_at(p, ")"));
    vm_leave(p->vm);
    if (!has_comma) {
        return items.first;
    }
    ast_node *tuple = parser_node(p, NODE_TUPLE, NULL, NULL);
    tuple->items = items.first;
    return tuple;
}

static ast_node *bind_target(parser *p, ast_node *target, mention_kind kind) {
    if (target->kind == NODE_NAME) {
        target->symbol = parser_mention(p, target->literal, kind);
    } else if (target->kind == NODE_DOT) {
        bind_target(p, target->a, MENTION_READ);
    }
    for (ast_node *item = target->items; item != NULL; item = item->next) {
        bind_target(p, item, kind);
    }
    return target;
}

static ast_node *parse_branch(parser *p, ast_node *condition) {
    ast_node *branch = parser_node(p, NODE_BRANCH, condition, NULL);
    branch->body = parse_body(p);
    return branch;
}

static ast_node *parse_if(parser *p) {
    ast_node *node = parser_node(p, NODE_IF, NULL, NULL);
    const ast_scope *outer_branch_scope = p->branch_scope;
    p->branch_scope = p->scope;
    node_list branches = {0};
    do {
        parser_append(&branches, parse_branch(p, parse_tuple(p, false)));
    } while (parser_take(p, "elif"));
    if (parser_take(p, "else")) {
        parser_append(&branches, parse_branch(p, NULL));
    }
    parser_expect(p, "endif");
    p->branch_scope = outer_branch_scope;
    node->items = branches.first;
    return node;
}

/* A loop's condition has its own scope, and so its own copy of the target, in `b`. */
static ast_node *parse_loop_condition(parser *p, const lex_token *target_start) {
    ast_node *node = open_block(p, NODE_BRANCH);
    const lex_token *condition_start = p->token;
    p->token = target_start;
    node->b = bind_target(p, parse_target(p, false), MENTION_DECLARE);
    p->token = condition_start;
    node->a = parse_expression(p);
    parser_close_scope(p);
    return node;
}

static ast_node *parse_for(parser *p) {
    const lex_token *target_start = p->token;
    ast_node *node = parser_node(p, NODE_FOR, parse_target(p, false), NULL);
    parser_expect(p, "in");
    node->b = parse_tuple(p, false);
    node->items = parser_take(p, "if") ? parse_loop_condition(p, target_start) : NULL;
    node->is_recursive = parser_take(p, "recursive");

    const bool was_in_loop = p->in_loop;
    p->in_loop = true;
    node->scope = parser_open_scope(p);
    bind_target(p, node->a, MENTION_DECLARE);
    node->symbol = parser_mention(p, PYSTR("loop"), MENTION_DECLARE);
    node->body = parse_body(p);
    parser_close_scope(p);
    p->in_loop = was_in_loop;

    if (parser_take(p, "else")) {
        node->c = close_block(p, open_block(p, NODE_BLOCK), "endfor");
    } else {
        parser_expect(p, "endfor");
    }
    return node;
}

static ast_node *parse_capture(parser *p, bool has_filter, const char *end_tag) {
    ast_node *node = open_block(p, NODE_CAPTURE);
    for (; has_filter; has_filter = parser_take(p, "|")) {
        node->a = parse_filter(p, node->a);
    }
    return close_block(p, node, end_tag);
}

static ast_node *parse_set(parser *p) {
    ast_node *node = parser_node(p, NODE_SET, parse_target(p, true), NULL);
    node->b = parser_take(p, "=") ? parse_tuple(p, true)
                                  : parse_capture(p, parser_take(p, "|"), "endset");
    bind_target(p, node->a, MENTION_ASSIGN);
    return node;
}

static ast_node *parse_filter_block(parser *p) {
    return parser_node(p, NODE_PRINT, parse_capture(p, true, "endfilter"), NULL);
}

static ast_node *parse_with(parser *p) {
    node_list assignments = {0};
    while (!at_tag_end(p)) {
        if (assignments.first != NULL) {
            parser_expect(p, ",");
        }
        ast_node *target = parse_target(p, false);
        parser_expect(p, "=");
        parser_append(&assignments, parser_node(p, NODE_SET, target, parse_expression(p)));
    }
    ast_node *node = open_block(p, NODE_BLOCK);
    node->items = assignments.first;
    for (ast_node *assignment = node->items; assignment != NULL; assignment = assignment->next) {
        bind_target(p, assignment->a, MENTION_DECLARE);
    }
    return close_block(p, node, "endwith");
}

/* transformers uses the tag to mask training data. In a prompt it only opens a scope. */
static ast_node *parse_generation(parser *p) {
    return close_block(p, open_block(p, NODE_BLOCK), "endgeneration");
}

static bool has_parameter(const ast_node *parameters, str name) {
    while (parameters != NULL && !str_equal(parameters->literal.string, name)) {
        parameters = parameters->next;
    }
    return parameters != NULL;
}

static void parse_parameters(parser *p, ast_node *macro, bool has_list) {
    static const char *const special_names[N_SPECIALS] = {"varargs", "kwargs", "caller"};
    node_list parameters = {0};
    while (has_list && parser_next_item(p, &parameters, ")")) {
        ast_node *parameter = bind_target(p, parse_variable(p), MENTION_DECLARE);
        if (parser_take(p, "=")) {
            parameter->a = parse_expression(p);
        } else if (parameters.last != NULL && parameters.last->a != NULL) {
            vm_fail(p->vm, "parameter '%.*s' needs a default, as the one before it has one",
                    STR_ARG(parameter->literal.string));
        }
        parser_append(&parameters, parameter);
    }
    macro->items = parameters.first;
    for (size_t i = 0; i < N_SPECIALS; i++) {
        if (!has_parameter(macro->items, str_from(special_names[i]))) {
            macro->specials[i] = parser_mention(p, value_text(special_names[i]), MENTION_DECLARE);
        }
    }
}

static ast_node *close_macro(parser *p, ast_node *macro, const char *end_tag) {
    const bool was_in_loop = p->in_loop;
    p->in_loop = false;
    close_block(p, macro, end_tag);
    p->in_loop = was_in_loop;
    return macro;
}

static ast_node *parse_macro(parser *p) {
    ast_node *name = bind_target(p, parse_variable(p), MENTION_ASSIGN);
    ast_node *macro = open_block(p, NODE_MACRO);
    macro->literal = name->literal;
    parser_expect(p, "(");
    parse_parameters(p, macro, true);
    return parser_node(p, NODE_SET, name, close_macro(p, macro, "endmacro"));
}

/* The block becomes a macro, which the call gets as its argument `caller`. */
static ast_node *parse_call_block(parser *p) {
    ast_node *macro = open_block(p, NODE_MACRO);
    macro->literal = PYSTR("caller");
    parse_parameters(p, macro, parser_take(p, "("));
    ast_scope *macro_scope = p->scope;
    parser_close_scope(p);
    ast_node *site = parse_expression(p);
    if (site->kind != NODE_CALL) {
        vm_fail(p->vm, "'call' needs a call to a macro");
    }
    p->scope = macro_scope;
    ast_node *argument = parser_node(p, NODE_ARGUMENT, close_macro(p, macro, "endcall"), NULL);
    argument->literal = macro->literal;
    argument->next = site->items;
    site->items = argument;
    return parser_node(p, NODE_PRINT, site, NULL);
}

static ast_node *parse_print(parser *p) {
    ast_node *text = parse_expression(p);
    while (parser_take(p, ",")) {
        text = parser_node(p, NODE_BINARY, text, parse_expression(p));
        text->op = OP_CONCAT;
    }
    return parser_node(p, NODE_PRINT, text, NULL);
}

static ast_node *parse_jump(parser *p, ast_kind kind) {
    if (!p->in_loop) {
        vm_fail(p->vm, "'%s' is outside a loop", kind == NODE_BREAK ? "break" : "continue");
    }
    return parser_node(p, kind, NULL, NULL);
}

static ast_node *parse_break(parser *p) {
    return parse_jump(p, NODE_BREAK);
}

static ast_node *parse_continue(parser *p) {
    return parse_jump(p, NODE_CONTINUE);
}

static ast_node *parse_tag(parser *p) {
    static const struct {
        const char *name;
        ast_node *(*parse)(parser *);
    } tags[] = {
        {"if", parse_if},           {"for", parse_for},
        {"set", parse_set},         {"macro", parse_macro},
        {"call", parse_call_block}, {"filter", parse_filter_block},
        {"with", parse_with},       {"generation", parse_generation},
        {"break", parse_break},     {"continue", parse_continue},
        {"print", parse_print},
    };
    for (size_t i = 0; i < COUNT_OF(tags); i++) {
        if (parser_take(p, tags[i].name)) {
            return tags[i].parse(p);
        }
    }
    const str name = parser_expect_kind(p, LEX_NAME, "the name of a tag")->spelling;
    vm_fail(p->vm, "the tag '%.*s' is not supported", STR_ARG(name));
}

static ast_node *parse_statement(parser *p) {
    const lex_token *first = parser_advance(p);
    ast_node *node = NULL;
    if (first->kind == LEX_TEXT) {
        node = parser_node(p, NODE_PRINT, parser_node(p, NODE_CONSTANT, NULL, NULL), NULL);
        node->a->literal = first->literal;
    } else if (first->kind == LEX_PRINT_OPEN) {
        node = parser_node(p, NODE_PRINT, parse_tuple(p, true), NULL);
        parser_expect_kind(p, LEX_PRINT_CLOSE, "'}}'");
    } else {
        node = parse_tag(p);
        parser_expect_kind(p, LEX_TAG_CLOSE, "'%}'");
    }
    node->line = first->line;
    return node;
}

const jinja_program *parse_template(jinja_vm *vm, const lex_token *tokens) {
    parser p = {.vm = vm, .token = tokens, .program = vm_alloc(vm, 1, sizeof *p.program)};
    ast_node *root = open_block(&p, NODE_BLOCK);
    root->body = parse_statements(&p);
    if (parser_advance(&p)->kind != LEX_END) {
        vm_fail(vm, "'%.*s' is outside the block that it belongs to", STR_ARG(p.token->spelling));
    }
    if (p.unknown != NULL) {
        vm->line = p.unknown->line;
        builtin_fail_unknown(vm, p.unknown->kind == NODE_TEST, p.unknown->literal.string);
    }
    parser_link_scopes(&p);
    p.program->root = root;
    return p.program;
}
