/* chat.h: a conversation, rendered by a model's chat template into a prompt.
 *
 * A conversation is neutral: protocol adapters fill it, and it knows no protocol or family.
 * A template is immutable, so any number of threads may render with it. */
#pragma once
#include "base/error.h"
#include "base/value.h"
#include "chat/images.h"
#include "tokenizer/tokenizer.h"

typedef struct chat_template chat_template;

typedef struct {
    str id;
    str name;
    str arguments; /* JSON text; if it does not parse, the template gets it as a string */
} chat_tool_call;

/* A string whose `ptr` is NULL is absent. */
typedef struct {
    str role; /* system, developer, user, assistant or tool; others pass through */
    str content;
    str reasoning;
    str name;
    str tool_call_id;
    const chat_tool_call *tool_calls;
    size_t n_tool_calls;
} chat_message;

typedef struct {
    const chat_message *messages;
    size_t n_messages;
    value tools;     /* a list in the form that templates take (OpenAI's), or undefined */
    value variables; /* a dict of further template variables, or undefined */
    bool add_generation_prompt;
    bool continue_last; /* the last message is the start of the reply: the prompt ends inside it */
    int64_t later_seconds; /* than now, as the date in the prompt has it */
    chat_images images;    /* whose marks the messages hold; chat_render leaves those as they are */
} chat_conversation;

typedef struct {
    str text;
    const uint8_t *origins;     /* a text_origin for each byte */
    const chat_image_run *runs; /* in order; those past the text's end do not count */
    size_t n_runs;
} chat_prompt;

extern const char chat_chatml_source[];

#define CHAT_TEMPLATE_ADVICE                                                                       \
    "--chat-template-file and the chat_template.jinja or tokenizer_config.json of the model's "    \
    "original repository, or with --chat-template chatml if that is its format"

/* Compiles `source` or, if its `ptr` is NULL, the template in `metadata`. If there is none, the
 * source is empty and rendering fails. `tok` must outlive the template. */
MUST_USE error_code chat_template_create(str source, value metadata, const tokenizer *tok,
                                         chat_template **out, error_info *err);
void chat_template_destroy(chat_template *tmpl);
str chat_template_source(const chat_template *tmpl);
/* llama-server's `chat_template_caps`: what a request may hold, once it is adapted to the template.
 * A dict of booleans in `mem`. */
value chat_template_caps(const chat_template *tmpl, arena *mem);

/* The result lives in `mem`. A template's own refusal is ERROR_INPUT, with its message. */
MUST_USE error_code chat_render(const chat_template *tmpl, const chat_conversation *conversation,
                                arena *mem, chat_prompt *out, error_info *err);
/* The same, once the messages are adapted to what the template accepts and shows (history.h). */
MUST_USE error_code chat_render_adapted(const chat_template *tmpl,
                                        const chat_conversation *conversation, arena *mem,
                                        chat_prompt *out, error_info *err);
/* Appends the prompt's tokens, with one BOS where the model wants it. */
MUST_USE error_code chat_tokenize(const chat_template *tmpl, const chat_prompt *prompt,
                                  token_list *out, error_info *err);
/* The same, with encode_options' `enough_tokens`. */
MUST_USE error_code chat_tokenize_enough(const chat_template *tmpl, const chat_prompt *prompt,
                                         size_t enough_tokens, token_list *out, error_info *err);
