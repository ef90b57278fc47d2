/* digest.c: the calls into Nettle. */
#include "base/digest.h"

digest digest_start(digest_kind kind) {
    digest d = {.kind = kind};
    if (kind == DIGEST_SHA1) {
        sha1_init(&d.sha1);
    } else {
        sha256_init(&d.sha256);
    }
    return d;
}

void digest_add(digest *d, str bytes) {
    if (bytes.len == 0) {
        return;
    }
    if (d->kind == DIGEST_SHA1) {
        sha1_update(&d->sha1, bytes.len, (const uint8_t *)bytes.ptr);
    } else {
        sha256_update(&d->sha256, bytes.len, (const uint8_t *)bytes.ptr);
    }
}

size_t digest_finish(digest d, uint8_t out[DIGEST_MAX_BYTES]) {
    if (d.kind == DIGEST_SHA1) {
        sha1_digest(&d.sha1, SHA1_DIGEST_SIZE, out);
        return SHA1_DIGEST_SIZE;
    }
    sha256_digest(&d.sha256, SHA256_DIGEST_SIZE, out);
    return SHA256_DIGEST_SIZE;
}
