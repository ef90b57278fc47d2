/* base64.h: base64 in either alphabet. Padding may be missing, and lines may be wrapped. */
#pragma once
#include "base/str.h"

static inline size_t base64_max_bytes(str text) {
    return text.len / 4 * 3 + 2;
}

/* Returns the number of bytes, or SIZE_MAX if the text is not base64. */
size_t base64_read(str text, char *bytes);
