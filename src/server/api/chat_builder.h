/* chat_builder.h: the neutral conversation, as an adapter builds it from a request, piece by piece.
 * All of it lives in the request's arena, and running out of that shows in chat_builder_prepare. */
#pragma once
#include "server/api/images.h"
#include "server/fields.h"

enum { CHAT_BUILDER_MAX_MESSAGES = 32768, CHAT_BUILDER_MAX_TOOLS = 4096 };

/* For "%.*s": the start of a name that a client chose. */
#define CHAT_BUILDER_NAME_ARG(name) (int)size_min((name).len, 48), (name).ptr

typedef struct builder_message builder_message;

typedef struct {
    api_request *req;
    chat_options options;
    value tools; /* a list, in the form that templates take */
    value variables;
    bool add_generation_prompt;
    bool continue_last;
    bool is_in_newest;         /* the newest of the request's messages is being read */
    bool writes_media_markers; /* in place of images, for a client that wants the prompt's text */
    image_list images;

    builder_message *first, *last;
    size_t n_messages;
    value late_tools;               /* by name */
    value call_names;               /* a list, of all calls so far */
    value call_places;              /* in that list, by the call's id */
    chat_conversation conversation; /* once it is prepared */
} chat_builder;

/* Starts from the server's defaults and the settings that all chat protocols share. */
MUST_USE error_code chat_builder_init(chat_builder *builder, api_request *req, error_info *err);

/* Calls `read` on each message of the list `name` of `owner`. The newest is the last that is a
 * user's or a tool's, with those that follow it. */
MUST_USE error_code chat_builder_read_each(chat_builder *builder, value owner, const char *name,
                                           field_reader *read, void *context, error_info *err);
/* As api_request_note_loss, for "KIND NAME". */
void chat_builder_note_loss(chat_builder *builder, const char *kind, str name);

/* These begin a message. An assistant's turn that is the last message goes on instead, in
 * chat_builder_join_assistant. `name` and `call_id` may be absent. */
MUST_USE error_code chat_builder_begin(chat_builder *builder, str role, str name, str call_id,
                                       error_info *err);
MUST_USE error_code chat_builder_begin_role(chat_builder *builder, str role, error_info *err);
MUST_USE error_code chat_builder_begin_result(chat_builder *builder, str call_id, error_info *err);
MUST_USE error_code chat_builder_join_assistant(chat_builder *builder, error_info *err);
bool chat_builder_is_in(const chat_builder *builder, const char *role);
/* Whether the last message is an assistant's, without calls. */
bool chat_builder_can_continue(const chat_builder *builder);

/* These add to the last message. Pieces of text, and of reasoning, are joined with newlines. */
void chat_builder_add_text(chat_builder *builder, str text);
void chat_builder_add_reasoning(chat_builder *builder, str text);
/* The image, with nothing between it and the text around it; or else its note. */
MUST_USE error_code chat_builder_add_image(chat_builder *builder, str type, const attachment *file,
                                           error_info *err);
/* `arguments` is JSON text, whole or not, or a value. */
void chat_builder_add_call(chat_builder *builder, str id, str name, value arguments);

/* A tool in the form that templates take. Its parts may be undefined, but for the name. */
value chat_builder_make_tool(arena *mem, str name, value description, value parameters);
/* A tool that arrives in mid-conversation is described in the last message. In the list at the
 * prompt's start, it would cost all that is cached. */
void chat_builder_add_late_tool(chat_builder *builder, value tool);

/* `request` is as for chat_prepare. */
MUST_USE error_code chat_builder_prepare(chat_builder *builder, ls_request_options *request,
                                         chat_turn *out, error_info *err);
