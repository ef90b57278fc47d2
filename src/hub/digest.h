/* digest.h: the hashes that name the hub's files, as it spells them. */
#pragma once
#include "base/digest.h"

enum { SHA1_HEX_DIGITS = 40, SHA256_HEX_DIGITS = 64 };

/* Lower-case and NUL-terminated. */
void digest_hex(digest d, char out[SHA256_HEX_DIGITS + 1]);
