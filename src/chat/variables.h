/* variables.h: a conversation as the variables that templates expect, each string with its origin.
 */
#pragma once
#include "chat/template.h"

/* Follows the content of a message that is to be continued, to find its end in the prompt.
 * The space shows whether the template trims the content. */
#define CHAT_CONTINUE_MARK "CONTINUE_FINAL_MESSAGE_TAG "

typedef enum { CHAT_ARGUMENTS_PARSED, CHAT_ARGUMENTS_TEXT } chat_arguments_form;

/* A dict in `mem`, which borrows the conversation's strings. Its own variables may replace the
 * variant's special tokens. */
MUST_USE error_code chat_variables(const chat_conversation *conversation,
                                   const chat_variant *variant, chat_arguments_form form,
                                   arena *mem, value *out, error_info *err);
