/* prober.h: renders the small conversations with which a template is probed. */
#pragma once
#include "chat/template.h"

typedef struct {
    const chat_variant *variant;
    arena *mem;
    value tools;
    value variables;
    bool out_of_memory;
} prober;

/* Empty if the template refuses. */
str prober_render_messages(prober *p, const chat_message *messages, size_t n_messages, value tools);
/* Each letter stands for a message of the table in prober.c. With calls come the prober's tools. */
str prober_render(prober *p, const char *letters);
