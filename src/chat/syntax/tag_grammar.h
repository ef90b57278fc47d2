/* tag_grammar.h: the grammar of the syntaxes of chat/tags.h. */
#pragma once
#include "chat/syntax.h"

/* The rules tag-block, tag-function and tag-name-end, for those tags; tag-end, for the end of a
 * value; and tag-finish, for all that ends a call. The arguments leave their last value open. */
void tag_grammar_write_shared(const chat_syntax *syntax, strbuf *out);
MUST_USE error_code tag_grammar_write_arguments(const arguments_writer *w, error_info *err);

/* The fields of syntax_grammar that they share. */
#define TAG_GRAMMAR                                                                                \
    .last = "(tag-finish chat-space | tag-end)", .write_arguments = tag_grammar_write_arguments,   \
    .write_shared = tag_grammar_write_shared
#define TAG_NAMED .head = "tag-function", .middle = "tag-name-end chat-space"
/* A further call, in the same block or a new one. */
#define TAG_MORE_IN_LIST "(tag-finish chat-space (tag-block chat-space)? | tag-end) chat-tool"
