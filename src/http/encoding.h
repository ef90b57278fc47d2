/* encoding.h: decodes a request's body by its Content-Encoding, and its path. Any thread. */
#pragma once
#include "base/arena.h"
#include "http/message.h"

#define HTTP_ENCODINGS "gzip, deflate, zstd"

typedef enum { HTTP_IDENTITY, HTTP_ZLIB, HTTP_ZSTD, HTTP_UNKNOWN_ENCODING } http_encoding;

/* Part of a path, without its percent-encoding. NULL for want of memory. */
const char *http_unescape(arena *mem, const char *text);

http_encoding http_encoding_of(const http_request *request);

/* Is told, as they grow, how many bytes the decoding takes. Sets the flaw to end it. */
typedef void http_decoding_watch(void *context, size_t n_bytes, http_flaw *flaw);

/* For HTTP_ZLIB and HTTP_ZSTD. Sets the flaw if the bytes are damaged or decode to more than
 * HTTP_MAX_BODY_BYTES, after `shrink`, which may be NULL. The caller frees `out` either way. */
void http_decode(http_encoding encoding, str bytes, http_body_shrinker *shrink,
                 http_decoding_watch *watch, void *context, strbuf *out, http_flaw *flaw);
