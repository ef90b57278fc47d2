/* lexer.h: a template's source as tokens, with white space control already applied. */
#pragma once
#include "jinja/vm.h"

typedef enum {
    LEX_END,
    LEX_TEXT,
    LEX_PRINT_OPEN,
    LEX_PRINT_CLOSE,
    LEX_TAG_OPEN,
    LEX_TAG_CLOSE,
    LEX_NAME,
    LEX_SIGN, /* an operator or a bracket */
    LEX_STRING,
    LEX_NUMBER,
} lex_kind;

typedef struct lex_token {
    lex_kind kind;
    size_t line;
    str spelling;
    value literal;
    const struct lex_token *next; /* the last token, LEX_END, is its own next */
} lex_token;

const lex_token *lex_template(jinja_vm *vm, str source);
