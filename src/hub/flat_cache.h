/* flat_cache.h: the files that older versions of llama.cpp kept as owner_repo_path.
 *
 * Such a name does not say where the repository's ends: "a_b_c_m.gguf" may be of a/b or of a/b_c.
 * So a file counts as a repository's only if one of llama.cpp's records beside it says so. */
#pragma once
#include "hub/cache.h"

/* Leaves in `listing`, whose paths lack the flat prefix, the files that are the repository's. */
MUST_USE error_code hub_flat_keep_recorded(arena *mem, const hub_cache *cache, hub_listing *listing,
                                           error_info *err);
