/* syntax.c: looks syntaxes up in their list. */
#include "chat/syntax.h"

static const chat_syntax *const SYNTAXES[] = {
#define SYNTAX(name) &(name),
#include "chat/syntax/list.h"
#undef SYNTAX
};

const reasoning_syntax REASONING_THINK = {
    .open = "<think>",
    .pad = "\n",
    .close = "</think>",
    .gap = "\n\n",
    .answer = "",
    .signatures = {"<think>", "</think>"},
    .always_opens = true,
};

static bool matches(str text, const char *const signatures[SYNTAX_MAX_SPELLINGS]) {
    for (size_t i = 0; i < SYNTAX_MAX_SPELLINGS && signatures[i] != NULL; i++) {
        if (str_find(text, str_from(signatures[i]), 0) != SIZE_MAX) {
            return true;
        }
    }
    return false;
}

const chat_syntax *syntax_find(str call) {
    for (size_t i = 0; i < COUNT_OF(SYNTAXES); i++) {
        if (matches(call, SYNTAXES[i]->signatures)) {
            return SYNTAXES[i];
        }
    }
    return &SYNTAX_GENERIC;
}

const reasoning_syntax *syntax_find_reasoning(const chat_syntax *syntax, str source) {
    if (syntax->reasoning != NULL && syntax->reasoning->signatures[0] == NULL) {
        return syntax->reasoning;
    }
    for (size_t i = 0; i < COUNT_OF(SYNTAXES); i++) {
        const reasoning_syntax *reasoning = SYNTAXES[i]->reasoning;
        if (reasoning != NULL && matches(source, reasoning->signatures)) {
            return reasoning;
        }
    }
    return matches(source, REASONING_THINK.signatures) ? &REASONING_THINK : NULL;
}
