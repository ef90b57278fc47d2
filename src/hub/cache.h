/* cache.h: where a repository's files lie on this machine, and look-ups that need no network.
 *
 *   <root>/models--owner--name/blobs/<hash>                a file's content, checked
 *                              snapshots/<commit>/<path>   a link to a blob
 *                              trees/<commit>.json         the revision's listing
 *                              refs/main                   the commit in use
 *   <root>/.locks/models--owner--name/<hash>.lock
 *
 * This is the Hugging Face client's layout, and llama.cpp's. Older llama.cpp versions kept files as
 * <flat folder>/owner_name_path. */
#pragma once
#include "hub/hub.h"
#include "hub/listing.h"

typedef struct {
    const char *repo;
    /* The repository's. Downloads go to the first, and the second may be NULL. */
    const char *folders[2];
    const char *lock_folder;
    const char *flat_folder, *flat_prefix;
    const char *token_path;
} hub_cache;

/* `repo` is a checked "owner/name". Creates nothing. */
MUST_USE error_code hub_cache_locate(arena *mem, const char *repo, hub_cache *out, error_info *err);

typedef enum {
    HUB_MATCH_AS_HUB,    /* the model that the hub would have given at that revision */
    HUB_MATCH_ANY,       /* any of the repository's that fits the tag */
    HUB_MATCH_NAME_ONLY, /* also a flat file that may be another repository's; only for messages */
} hub_match;

/* Whether a complete model is cached. */
bool hub_cache_find(arena *mem, const hub_cache *cache, const char *tag, hub_query query,
                    hub_match match, hub_model *out);
/* Whether `path` is there, and has the file's size where that is known. */
bool hub_cache_holds(const char *path, const hub_file *file);

/* Replaces a small file, `name` in the repository's `subfolder`, atomically. */
MUST_USE error_code hub_cache_write(arena *mem, const hub_cache *cache, const char *subfolder,
                                    const char *name, str content, error_info *err);
