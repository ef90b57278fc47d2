/* hub.h: models from the Hugging Face hub, through the cache that its own client uses. */
#pragma once
#include "base/arena.h"
#include "base/error.h"
#include "format/model_file.h"

typedef enum {
    HUB_MODEL,
    HUB_DRAFT_MODEL, /* a whole model that drafts, or else a file that is named as a drafter */
    HUB_DRAFTER,     /* the other way round */
    HUB_COMPANION,   /* a file named as a drafter of the kind; the tag is that of its model */
} hub_role;

/* What a repository is asked for. */
typedef struct {
    hub_role role;
    /* "mtp", "dspark", "dflash" or "eagle3". NULL is any drafter, which a companion cannot be. */
    const char *kind;
} hub_query;

typedef struct {
    bool offline; /* never ask the network */
    bool update;  /* look for a newer revision, although one is cached */
    /* Called while a file downloads, last with done_bytes == total_bytes. May be NULL. */
    void (*on_progress)(void *context, const char *name, uint64_t done_bytes, uint64_t total_bytes);
    void *context;
    const char *token; /* in place of the environment's; or NULL */
    hub_query query;
    /* Gets general.architecture before weights are downloaded. With NULL, nothing is checked. */
    error_code (*check_architecture)(value metadata, bool may_be_drafter, error_info *err);
    hf_family_table *families; /* for that check of a folder */
} hub_options;

/* The arguments for model_file_open. */
typedef struct {
    const char *path;
    const char *quant; /* the tag, when the repository holds safetensors; otherwise NULL */
} hub_model;

/* Whether it is "owner/repo", alone or with a colon and a quant, a model's file or a "folder/". */
bool hub_is_spec(const char *spec);
/* By the options, or by the environment. */
bool hub_is_offline(const hub_options *options);
/* The result lives in `mem`. */
MUST_USE error_code hub_fetch(arena *mem, const char *spec, const hub_options *options,
                              hub_model *out, error_info *err);
