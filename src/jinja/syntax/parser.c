/* parser.c: the parser's cursor over tokens, and its scopes. */
#include "jinja/syntax/parser.h"

const lex_token *parser_advance(parser *p) {
    const lex_token *taken = p->token;
    p->token = taken->next;
    p->vm->line = taken->line;
    return taken;
}

bool parser_at(const parser *p, const char *word) {
    const lex_token *token = p->token;
    return (token->kind == LEX_NAME || token->kind == LEX_SIGN) && str_is(token->spelling, word);
}

bool parser_take(parser *p, const char *word) {
    const bool found = parser_at(p, word);
    if (found) {
        parser_advance(p);
    }
    return found;
}

void parser_unexpected(parser *p, const char *wanted) {
    const lex_token *token = parser_advance(p);
    if (token->kind == LEX_END) {
        vm_fail(p->vm, "expected %s, but the template ends", wanted);
    }
    vm_fail(p->vm, "expected %s, found '%.*s'", wanted, STR_ARG(token->spelling));
}

void parser_expect(parser *p, const char *word) {
    if (!parser_take(p, word)) {
        const char *quoted = arena_printf(p->vm->mem, "'%s'", word);
        parser_unexpected(p, quoted != NULL ? quoted : word);
    }
}

const lex_token *parser_expect_kind(parser *p, lex_kind kind, const char *description) {
    if (p->token->kind != kind) {
        parser_unexpected(p, description);
    }
    return parser_advance(p);
}

bool parser_next_item(parser *p, const node_list *so_far, const char *closer) {
    if (so_far->first != NULL && !parser_take(p, ",")) {
        parser_expect(p, closer);
        return false;
    }
    return !parser_take(p, closer);
}

ast_node *parser_node(parser *p, ast_kind kind, ast_node *a, ast_node *b) {
    ast_node *node = vm_alloc(p->vm, 1, sizeof *node);
    *node = (ast_node){.kind = kind, .line = p->vm->line, .a = a, .b = b};
    return node;
}

void parser_append(node_list *list, ast_node *node) {
    if (list->last != NULL) {
        list->last->next = node;
    } else {
        list->first = node;
    }
    list->last = node;
}

const ast_scope *parser_open_scope(parser *p) {
    ast_scope *scope = vm_alloc(p->vm, 1, sizeof *scope);
    *scope = (ast_scope){p->scope, p->all_scopes, p->program->n_scopes++, vm_dict(p->vm)};
    p->scope = p->all_scopes = scope;
    return scope;
}

void parser_close_scope(parser *p) {
    p->scope = p->scope->parent;
}

static ast_symbol *find_symbol(const ast_scope *scope, value name) {
    const value found = value_get_str(scope->symbols, name.string);
    return found.kind == VALUE_OBJECT ? found.object : NULL;
}

const ast_symbol *parser_mention(parser *p, value name, mention_kind kind) {
    ast_symbol *symbol = find_symbol(p->scope, name);
    if (symbol == NULL) {
        symbol = vm_alloc(p->vm, 1, sizeof *symbol);
        symbol->name = name;
        symbol->scope = p->scope;
        symbol->index = value_count(p->scope->symbols);
        symbol->hides_variables = kind == MENTION_ASSIGN && p->branch_scope != p->scope;
        vm_set(p->vm, p->scope->symbols, name, object_value(FLAVOR_PLAIN, symbol));
    }
    symbol->is_used |= kind == MENTION_READ;
    return symbol;
}

/* The list has inner scopes before their parents, so use is passed all the way out. */
void parser_link_scopes(parser *p) {
    for (const ast_scope *scope = p->all_scopes; scope != NULL; scope = scope->next) {
        for (size_t i = 0; i < value_count(scope->symbols); i++) {
            ast_symbol *symbol = value_at(scope->symbols, i).object;
            for (const ast_scope *s = scope->parent; s != NULL && symbol->outer == NULL;
                 s = s->parent) {
                symbol->outer = find_symbol(s, symbol->name);
            }
            if (symbol->outer != NULL) {
                symbol->outer->is_used |= symbol->is_used;
            }
        }
    }
}
