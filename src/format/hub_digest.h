/* hub_digest.h: the two hashes that name the hub's files, after FIPS 180-4. */
#pragma once
#include "base/str.h"

enum { SHA1_HEX_DIGITS = 40, SHA256_HEX_DIGITS = 64 };

typedef enum { DIGEST_SHA1, DIGEST_SHA256 } digest_kind;

typedef struct {
    digest_kind kind;
    uint32_t state[8];
    uint8_t block[64];
    uint64_t n_bytes;
} digest;

digest digest_start(digest_kind kind);
void digest_add(digest *d, str bytes);
/* Lower-case and NUL-terminated. */
void digest_hex(digest d, char out[SHA256_HEX_DIGITS + 1]);
