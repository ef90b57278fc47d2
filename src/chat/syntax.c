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

size_t syntax_count_calls(const chat_syntax *syntax, str calls) {
    size_t count = 0;
    for (size_t i = 0; i < SYNTAX_MAX_SPELLINGS && syntax->signatures[i] != NULL; i++) {
        const str signature = str_from(syntax->signatures[i]);
        for (size_t at = 0; (at = str_find(calls, signature, at)) != SIZE_MAX; at++) {
            count++;
        }
    }
    return count;
}

const chat_syntax *syntax_find_by_source(str source) {
    for (size_t i = 0; i < COUNT_OF(SYNTAXES); i++) {
        const char *signature = SYNTAXES[i]->source_signature;
        if (signature != NULL && str_find(source, str_from(signature), 0) != SIZE_MAX) {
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
