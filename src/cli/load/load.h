/* load.h: from the flags to a model, an engine, and what generating needs besides. */
#pragma once
#include "chat/turn.h"
#include "cli/flags/flags.h"
#include "hub/hub.h"
#include "lockstep.h"

/* The model that -m or -hf names. It is downloaded if need be, with progress on standard error. */
MUST_USE error_code load_locate(arena *mem, const flags *f, hub_model *out, error_info *err);
/* Downloads the model and the drafter if need be. */
MUST_USE error_code load_options(arena *mem, const flags *f, ls_engine_options *out,
                                 error_info *err);
MUST_USE error_code load_open(const ls_engine_options *options, ls_engine **out, error_info *err);
/* Those two in one. */
MUST_USE error_code load_engine(arena *mem, const flags *f, ls_engine **out, error_info *err);

/* Sets the options for images, once those for the model are set. It may download a projector. */
MUST_USE error_code load_projector(arena *mem, const flags *f, ls_engine_options *options,
                                   error_info *err);
/* Downloads the settings of a folder's image processor, if it is from -hf and lacks them. */
void load_processor_settings(arena *mem, const flags *f, const char *folder);

/* From --rpc-key-file, --rpc-key or its variable; NULL if there is none. */
MUST_USE error_code load_rpc_key(arena *mem, const flags *f, const char **out, error_info *err);

/* A user's file as text_file.h gives it. One that is empty, or is not text, is an error. */
MUST_USE error_code load_text(arena *mem, const char *path, str *out, error_info *err);
/* The same for bytes from elsewhere, which may be empty. */
MUST_USE error_code load_decode(arena *mem, const char *name, str bytes, str *out, error_info *err);

/* What the flags say about chats. It needs no model, so that a bad file fails at once. */
typedef struct {
    const char *template_name; /* for errors; NULL for the model's own */
    str template_source;       /* {0} for the model's own */
    value variables;
    chat_options options;
} chat_setup;

MUST_USE error_code load_chat(arena *mem, const flags *f, chat_setup *out, error_info *err);
MUST_USE error_code load_template(const chat_setup *setup, const ls_engine *engine,
                                  chat_template **out, error_info *err);
/* The model's defaults, overridden by the sampler flags. */
MUST_USE error_code load_defaults(arena *mem, const flags *f, const ls_engine *engine,
                                  ls_request_options *out, error_info *err);
