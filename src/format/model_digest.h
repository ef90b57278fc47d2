/* model_digest.h: a hash of all the rows of each tensor, taken as they are read.
 *
 * A tensor's digest is the XOR of its rows' hashes, so rows may be read in any order, by any thread
 * or child process, and more than once. What loading leaves unread is recalled from an earlier
 * start, or read for the purpose. */
#pragma once
#include "base/pool.h"
#include "format/model_file.h"
#include "format/row_hash.h"

typedef struct model_digest model_digest;

/* Follows the file's reads and mappings from now on. Destroy it after the last of them is gone. */
MUST_USE error_code model_digest_create(const model_file *file, model_digest **out,
                                        error_info *err);
void model_digest_destroy(model_digest *d);
const model_file *model_digest_file(const model_digest *d);

/* Takes what `folder` remembers of the unread tensors, and lets `finish` remember more there.
 * It fails if one of them is known to hold NaN, and still does. `folder` may be NULL. */
MUST_USE error_code model_digest_recall(model_digest *d, const char *folder, error_info *err);

typedef struct {
    uint64_t hashed_bytes, unhashed_bytes;
    uint64_t unhashed_table_bytes; /* those of them that stay on disk */
} digest_progress;

digest_progress model_digest_progress(const model_digest *d);

/* These two read tensors, and fail soon after `stops` is set. One thread at a time. */
typedef struct {
    size_t n_threads;
    const atomic_bool *stops;
} digest_work;

/* Hashes all that is still unread. NaN is ERROR_INPUT. */
MUST_USE error_code model_digest_finish(model_digest *d, digest_work work, error_info *err);
/* After that: fails unless the mapped tensors, or all, still have their digests. */
MUST_USE error_code model_digest_verify(const model_digest *d, bool wants_all, digest_work work,
                                        error_info *err);
tensor_hash model_digest_of(const model_digest *d, size_t tensor_index);

/* Any thread. */
bool model_digest_maps_from(const model_digest *d, const model_source_file *source);
bool model_digest_has_lost_pages(const model_digest *d); /* a mapping now holds zeros */
