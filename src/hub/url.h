/* url.h: an address that was copied from the hub's pages, as a name for hub_fetch. */
#pragma once
#include "base/arena.h"
#include "base/error.h"

/* Whether `text` is a web address, of any host. The hub's own need no scheme. */
bool hub_is_url(const char *text);
/* Takes a repository's page, or a folder or model file of its main branch, on the hub or on the
 * mirror that the environment names. Any other host, page or revision is an error. */
MUST_USE error_code hub_spec_from_url(arena *mem, const char *url, const char **spec,
                                      error_info *err);
