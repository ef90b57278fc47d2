/* prompt.h: a prompt that can be added to, and the rendering of adapted messages into one. */
#pragma once
#include "chat/history.h"
#include "chat/template.h"

/* Starts as {0}. */
typedef struct {
    strbuf text;
    strbuf origins;
    strbuf runs; /* of chat_image_run */
} prompt_buffer;

void prompt_add(prompt_buffer *prompt, str text, text_origin origin);
/* Whether the template has ended the prompt with `marker`, white space aside. */
bool prompt_ends_with(const prompt_buffer *prompt, const char *marker);
/* A copy in `mem`. */
MUST_USE error_code prompt_keep(const prompt_buffer *prompt, arena *mem, chat_prompt *out,
                                error_info *err);
void prompt_free(prompt_buffer *prompt);

/* Renders `conversation`, with `messages` in place of its own, and makes good what the family's
 * template gets wrong. It may change the messages. */
MUST_USE error_code prompt_render(const chat_variant *variant, chat_conversation conversation,
                                  message_list messages, arena *mem, prompt_buffer *out,
                                  error_info *err);
