/* select.h: which files of a listing make up the model that a tag asks for.
 * Cache look-ups and downloads share it, so they agree on what "complete" means. */
#pragma once
#include "hub/hub.h"
#include "hub/listing.h"

typedef struct {
    const hub_listing *listing; /* to choose from */
    const hub_listing *known;   /* all that the repository is known to have */
    const char *base;           /* a file is at `base` followed by its path */
    const char *tag;            /* or NULL */
    hub_query query;
    /* The listing may lack files of the repository: choose only what they could not change. */
    bool cautious;
    /* Puts the file in its place, or fails. Small files come first. */
    error_code (*obtain)(void *context, const hub_file *file, error_info *err);
    void *context;
} hub_selection;

MUST_USE error_code hub_select(arena *mem, const hub_selection *s, hub_model *out, error_info *err);
