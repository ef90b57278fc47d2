/* parser.h: what the parsers of expressions and of statements share. */
#pragma once
#include "jinja/syntax/ast.h"
#include "jinja/syntax/lexer.h"

typedef struct {
    jinja_vm *vm;
    const lex_token *token;
    jinja_program *program;
    ast_scope *scope;
    ast_scope *all_scopes;
    const ast_scope *branch_scope; /* the scope of the innermost `if` */
    bool in_loop;
    const ast_node *unknown; /* a filter or test that does not exist and that no condition guards */
} parser;

/* A list of nodes under construction. Starts as {0}. */
typedef struct {
    ast_node *first;
    ast_node *last;
} node_list;

/* Tokens and nodes (parser.c) */

const lex_token *parser_advance(parser *p);
bool parser_at(const parser *p, const char *word); /* a name or a sign */
bool parser_take(parser *p, const char *word);
void parser_expect(parser *p, const char *word);
const lex_token *parser_expect_kind(parser *p, lex_kind kind, const char *description);
_Noreturn void parser_unexpected(parser *p, const char *wanted);
/* Between the items of a list in brackets: false once it has taken `closer`. */
bool parser_next_item(parser *p, const node_list *so_far, const char *closer);
ast_node *parser_node(parser *p, ast_kind kind, ast_node *a, ast_node *b);
void parser_append(node_list *list, ast_node *node);

/* Scopes (parser.c) */

typedef enum { MENTION_READ, MENTION_ASSIGN, MENTION_DECLARE } mention_kind;

const ast_scope *parser_open_scope(parser *p);
void parser_close_scope(parser *p);
const ast_symbol *parser_mention(parser *p, value name, mention_kind kind);
void parser_link_scopes(parser *p);

/* Expressions (expression.c) */

ast_node *parse_expression(parser *p);
/* An expression, or several with commas. Without `allow_choice`, an `if` ends it. */
ast_node *parse_tuple(parser *p, bool allow_choice);
ast_node *parse_filter(parser *p, ast_node *input); /* after the bar */

/* Statements (statement.c) */

const jinja_program *parse_template(jinja_vm *vm, const lex_token *tokens);
