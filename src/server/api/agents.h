/* agents.h: the settings that point each coding agent at a server. `lockstep launch` runs them, and
 * its --print and the web page show them. */
#pragma once
#include "base/error.h"
#include "base/value.h"

#define AGENT_NAMES "claude|codex|opencode|aider"
#define AGENT_KEY_VARIABLE "LOCKSTEP_API_KEY"
#define AGENT_NO_KEY "none"

typedef struct {
    const char *url; /* without /v1 */
    const char *model;
    size_t context_tokens;
    bool sees_images;
} agent_server;

typedef struct {
    value variables;          /* a dict of strings; null unsets a variable */
    value words;              /* the program and its arguments */
    const char *key_variable; /* gets the server's API key, which is in no argument */
    const char
        *json_variable; /* one of `variables`, in which the user may have settings; or NULL */
    /* For an agent that takes some settings only from a file; or NULL. */
    const char *file_flag, *file_text;
} agent_settings;

/* `name` is one of AGENT_NAMES. */
MUST_USE error_code agent_settings_for(arena *mem, const char *name, const agent_server *target,
                                       agent_settings *out, error_info *err);
/* A command for a POSIX shell, with the list `arguments` at its end. It takes the key from
 * AGENT_KEY_VARIABLE. A failure shows in `arena_failed`. */
value agent_command(arena *mem, const agent_settings *settings, value arguments);
