/* digest.c: a digest in hexadecimal. */
#include "hub/digest.h"

#include <stdio.h>

void digest_hex(digest d, char out[SHA256_HEX_DIGITS + 1]) {
    uint8_t bytes[DIGEST_MAX_BYTES];
    const size_t n_bytes = digest_finish(d, bytes);
    for (size_t i = 0; i < n_bytes; i++) {
        snprintf(out + 2 * i, 3, "%02x", bytes[i]);
    }
}
