/* chat_builder.h: the neutral conversation, as an adapter builds it from a request, piece by piece.
 * All of it lives in the call's arena, and running out of that shows in dialog_prepare. */
#pragma once
#include "server/api_request.h"
#include "server/fields.h"

enum { DIALOG_MAX_MESSAGES = 32768, DIALOG_MAX_TOOLS = 4096 };

/* For "%.*s": the start of a name that a client chose. */
#define DIALOG_NAME_ARG(name) (int)size_min((name).len, 48), (name).ptr

typedef struct dialog_message dialog_message;

typedef struct {
    call *c;
    chat_options options;
    value tools; /* a list, in the form that templates take */
    value variables;
    bool add_generation_prompt;
    bool continue_last;
    bool is_in_newest; /* the newest of the request's messages is being read */

    dialog_message *first, *last;
    size_t n_messages;
    value late_tools;  /* by name */
    value call_names;  /* a list, of all calls so far */
    value call_places; /* in that list, by the call's id */
} dialog;

/* Starts from the server's defaults and the settings that all chat protocols share. */
MUST_USE error_code dialog_init(dialog *d, call *c, error_info *err);

/* Calls `read` on each message of the request's list `name`. The newest is the last that is a
 * user's or a tool's, with those that follow it. */
MUST_USE error_code dialog_read_each(dialog *d, const char *name, field_reader *read, void *context,
                                     error_info *err);
/* As call_note_loss, for "KIND NAME". */
void dialog_note_loss(dialog *d, const char *kind, str name);

/* These begin a message. An assistant's turn that is the last message goes on instead, in
 * dialog_join_assistant. `name` and `call_id` may be absent. */
MUST_USE error_code dialog_begin(dialog *d, str role, str name, str call_id, error_info *err);
MUST_USE error_code dialog_begin_role(dialog *d, str role, error_info *err);
MUST_USE error_code dialog_begin_result(dialog *d, str call_id, error_info *err);
MUST_USE error_code dialog_join_assistant(dialog *d, error_info *err);
bool dialog_is_in(const dialog *d, const char *role);
/* Whether the last message is an assistant's, without calls. */
bool dialog_can_continue(const dialog *d);

/* These add to the last message. Pieces of text, and of reasoning, are joined with newlines. */
void dialog_add_text(dialog *d, str text);
void dialog_add_reasoning(dialog *d, str text);
/* `arguments` is JSON text, whole or not, or a value. */
void dialog_add_call(dialog *d, str id, str name, value arguments);

/* A tool in the form that templates take. Its parts may be undefined, but for the name. */
value dialog_make_tool(arena *mem, str name, value description, value parameters);
/* A tool that arrives in mid-conversation is described in the last message. In the list at the
 * prompt's start, it would cost all that is cached. */
void dialog_add_late_tool(dialog *d, value tool);

/* `request` is as for chat_prepare. */
MUST_USE error_code dialog_prepare(dialog *d, ls_request_options *request, chat_turn *out,
                                   error_info *err);
