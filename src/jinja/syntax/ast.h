/* ast.h: a compiled template: a tree of nodes, whose variables are resolved to locals of scopes. */
#pragma once
#include "jinja/builtins/builtin.h"
#include "jinja/python/python.h"

/* The template, a loop pass, a macro and the `with`, `filter` and `set` blocks each have a scope.
 * Every name that a scope mentions is a local of it. Until the scope assigns to that local, reading
 * goes on to the enclosing scopes, and then to the caller's variables. */
typedef struct ast_scope {
    struct ast_scope *parent;
    struct ast_scope *next; /* among all scopes */
    size_t index;
    value symbols; /* a dict of names to objects that point to an ast_symbol */
} ast_scope;

typedef struct ast_symbol {
    value name;
    const ast_scope *scope;
    size_t index; /* among the locals of a frame */
    struct ast_symbol *outer;
    bool hides_variables; /* first met in a plain assignment: undefined until then */
    bool is_used;         /* read by the scope or one inside it */
} ast_symbol;

/* In the comments, `items` is a list of nodes and so is a body. */
typedef enum {
    NODE_CONSTANT,   /* literal */
    NODE_NAME,       /* symbol */
    NODE_LIST,       /* [items] */
    NODE_TUPLE,      /* (items) */
    NODE_DICT,       /* {items}, keys and values in turn */
    NODE_DOT,        /* a.literal */
    NODE_SUBSCRIPT,  /* a[b] */
    NODE_SLICE,      /* items[a:b:c] */
    NODE_CALL,       /* a(items) */
    NODE_FILTER,     /* a | literal(items); without `a`, it filters a block */
    NODE_TEST,       /* a is literal(items) */
    NODE_ARGUMENT,   /* a, or literal=a */
    NODE_SPREAD,     /* *a */
    NODE_SPREAD_MAP, /* **a */
    NODE_NOT,        /* not a */
    NODE_MINUS,      /* -a */
    NODE_PLUS,       /* +a */
    NODE_AND,        /* a and b */
    NODE_OR,         /* a or b */
    NODE_BINARY,     /* a op b */
    NODE_COMPARE,    /* a, then `op b` for each of items */
    NODE_CHOICE,     /* a if b else c */

    NODE_PRINT,   /* a */
    NODE_IF,      /* items, each a NODE_BRANCH */
    NODE_BRANCH,  /* if a (or else): body */
    NODE_FOR,     /* for a in b: body; items is a NODE_BRANCH that filters, and c the else block */
    NODE_SET,     /* a = b */
    NODE_BLOCK,   /* with items (each a NODE_SET): body */
    NODE_CAPTURE, /* an expression: the output of body, through the filters a */
    NODE_MACRO,   /* an expression: literal(items, each a NODE_NAME with default a): body */
    NODE_BREAK,
    NODE_CONTINUE,
} ast_kind;

enum { SPECIAL_VARARGS, SPECIAL_KWARGS, SPECIAL_CALLER, N_SPECIALS };

typedef struct ast_node {
    ast_kind kind;
    py_operator op;
    size_t line;
    value literal;
    struct ast_node *a;
    struct ast_node *b;
    struct ast_node *c;
    struct ast_node *items;
    struct ast_node *body;
    struct ast_node *next;
    const ast_scope *scope;
    const ast_symbol *symbol;               /* of a `for`: its `loop` */
    const ast_symbol *specials[N_SPECIALS]; /* of a macro; NULL where a parameter has the name */
    const builtin *function;                /* of a filter or test; NULL if there is none */
    size_t literal_number;                  /* from 1, of a container with constant items */
    bool is_recursive;
} ast_node;

struct jinja_program {
    const ast_node *root; /* a NODE_BLOCK */
    size_t n_scopes;
    size_t n_literals;
};
