/* digest_file.h: digests of a model's tensors, remembered from one start to the next.
 *
 * A digest is filed under the place of the tensor's bytes and the stamp of their file, so any write
 * to that file makes it unfindable. It is only a cache: a folder that cannot be used costs time. */
#pragma once
#include "format/model_digest.h"
#include "format/model_store.h"

typedef struct digest_file digest_file;

/* Fails only for want of memory. */
MUST_USE error_code digest_file_open(const model_file *file, const char *folder, digest_file **out,
                                     error_info *err);
void digest_file_destroy(digest_file *f);

/* `t` is the file's tensor of this index, in the type that is hashed. */
bool digest_file_find(const digest_file *f, size_t tensor_index, const stored_tensor *t,
                      tensor_hash *out);
/* The tensor has just been read, starting at `begun_unix_ns`. Ignored unless the stamp of its file
 * vouches for those bytes. */
void digest_file_add(digest_file *f, size_t tensor_index, const stored_tensor *t,
                     tensor_hash digest, uint64_t begun_unix_ns);
void digest_file_write(digest_file *f); /* if anything was added */
