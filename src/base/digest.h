/* digest.h: one-way hashes, from Nettle. They never allocate or fail. */
#pragma once
#include <nettle/sha1.h>
#include <nettle/sha2.h>

#include "base/str.h"

enum { DIGEST_MAX_BYTES = SHA256_DIGEST_SIZE };

/* SHA-1 is only for names that others have made with it. */
typedef enum { DIGEST_SHA1, DIGEST_SHA256 } digest_kind;

typedef struct {
    digest_kind kind;
    union {
        struct sha1_ctx sha1;
        struct sha256_ctx sha256;
    };
} digest;

digest digest_start(digest_kind kind);
void digest_add(digest *d, str bytes);
/* Of all that was added so far. Returns its length in bytes. */
size_t digest_finish(digest d, uint8_t out[DIGEST_MAX_BYTES]);
