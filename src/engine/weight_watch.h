/* weight_watch.h: knows whether the weights in use are still those that were loaded.
 *
 * Weights that were read in are safe. Mapped ones change with their file, so its stamp is compared
 * around each step. A new stamp is a *doubt*: nothing may be computed until the watch's thread has
 * hashed the mapped tensors again. If one differs, the watch has failed for good. */
#pragma once
#include "format/model_digest.h"

typedef struct weight_watch weight_watch;

/* Before the weights are loaded. `drafter_file` is NULL unless it has files of its own. */
MUST_USE error_code weight_watch_create(const model_file *target, const model_file *drafter_file,
                                        weight_watch **out, error_info *err);
void weight_watch_destroy(weight_watch *w); /* after the executors */

typedef struct {
    size_t n_threads;
    const char *digest_folder; /* or NULL */
    bool rereads;              /* the executor may load all weights again */
    bool may_defer;            /* the target's digest may be finished after the start */
} weight_watch_options;

/* After loading: finishes the digests, and starts watching. */
MUST_USE error_code weight_watch_start(weight_watch *w, const weight_watch_options *options,
                                       error_info *err);

/* Any thread may call the rest. */

/* `n_doubts` is odd during a doubt. What was computed between two calls that gave the same even
 * count is sound. Never allocates. */
MUST_USE error_code weight_watch_check(weight_watch *w, size_t *n_doubts, error_info *err);

bool weight_watch_is_hashing(weight_watch *w);
/* Waits until the target's digest is finished. */
MUST_USE error_code weight_watch_target(weight_watch *w, const model_digest **out, error_info *err);
const model_digest *weight_watch_drafter(const weight_watch *w); /* or NULL */
