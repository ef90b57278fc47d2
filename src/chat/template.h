/* template.h: the inside of a chat template, for the files of this folder. */
#pragma once
#include "chat/chat.h"
#include "chat/traits.h"
#include "jinja/jinja.h"

/* One of a model's templates. */
typedef struct {
    str source;
    const jinja_program *program; /* NULL if the model has no template */
    value special_tokens;         /* a dict of variables such as bos_token */
    chat_traits traits;
} chat_variant;

struct chat_template {
    arena *mem;
    const tokenizer *tok;
    chat_variant plain;
    chat_variant with_tools;
};

static inline const chat_variant *template_variant(const chat_template *tmpl, value tools) {
    return value_count(tools) > 0 ? &tmpl->with_tools : &tmpl->plain;
}

/* As chat_render. */
MUST_USE error_code template_render(const chat_variant *variant,
                                    const chat_conversation *conversation, jinja_limits limits,
                                    arena *mem, chat_prompt *out, error_info *err);
