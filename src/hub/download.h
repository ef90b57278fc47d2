/* download.h: brings one file of a revision into the cache.
 * It appears in its snapshot only once it is whole and checked. Other processes may do the same. */
#pragma once
#include "hub/cache.h"
#include "hub/http.h"

typedef struct {
    arena *mem;
    const hub_cache *cache;
    hub_http *http;
    const hub_options *options;
    const char *repo, *commit;
    const char *snapshot; /* its folder, with a slash at the end */
} hub_revision;

MUST_USE error_code hub_download(const hub_revision *revision, const hub_file *file,
                                 error_info *err);
