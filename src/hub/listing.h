/* listing.h: the files of one revision of a repository.
 *
 * Names from the hub become paths in the cache, so they are checked here, as they come in. */
#pragma once
#include "base/error.h"
#include "base/value.h"

typedef struct {
    const char *path;    /* relative, and never leaves its folder */
    const char *hash;    /* SHA-256 for a large file, else git's SHA-1; NULL if not known */
    uint64_t size_bytes; /* where `hash` is known */
} hub_file;

typedef struct {
    hub_file *files; /* sorted by path */
    size_t n_files;
} hub_listing;

bool hub_is_commit(str text);

/* A *tree* is the Hugging Face client's record of a revision, kept in trees/<commit>.json. */
MUST_USE error_code hub_tree_from_api(arena *mem, value entries, value *out, error_info *err);
MUST_USE error_code hub_listing_from_tree(arena *mem, value tree, hub_listing *out,
                                          error_info *err);
/* The files under `folder` whose names start with `prefix`, without that prefix and unhashed. */
MUST_USE error_code hub_listing_from_folder(arena *mem, const char *folder, const char *prefix,
                                            hub_listing *out, error_info *err);
const hub_file *hub_listing_find(const hub_listing *listing, const char *path); /* or NULL */
