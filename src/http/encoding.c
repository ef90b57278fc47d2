/* encoding.c: zlib and libzstd. The output grows a piece at a time, so no size that a body claims
 * is trusted. A body may be several gzip members or zstd frames in a row. */
#include "http/encoding.h"

#define ZLIB_CONST
#include <event2/http.h>
#include <stdlib.h>
#include <zlib.h>
#include <zstd.h>
#include <zstd_errors.h>

enum { PIECE_BYTES = 64 << 10, GZIP_OR_ZLIB_HEADER = 32 };

typedef struct {
    z_stream zlib;
    ZSTD_DCtx *zstd; /* NULL with zlib */
    str rest;
    bool is_at_end; /* of a member or frame */
    http_body_room room;
} decoder;

const char *http_unescape(arena *mem, const char *text) {
    size_t n_bytes = 0;
    char *plain = evhttp_uridecode(text, 0, &n_bytes);
    /* A zero byte would cut the text short, so then it stays as it came. */
    const char *copy = plain == NULL             ? NULL
                       : strlen(plain) < n_bytes ? text
                                                 : arena_copy(mem, plain, n_bytes);
    free(plain);
    return copy;
}

http_encoding http_encoding_of(const http_request *request) {
    static const struct {
        const char *name;
        http_encoding encoding;
    } NAMES[] = {{"", HTTP_IDENTITY},   {"identity", HTTP_IDENTITY}, {"gzip", HTTP_ZLIB},
                 {"x-gzip", HTTP_ZLIB}, {"deflate", HTTP_ZLIB},      {"zstd", HTTP_ZSTD}};
    const str name = http_header(request, "content-encoding");
    for (size_t i = 0; i < COUNT_OF(NAMES); i++) {
        if (http_same_text(name, str_from(NAMES[i].name))) {
            return NAMES[i].encoding;
        }
    }
    return HTTP_UNKNOWN_ENCODING;
}

static void refuse(http_flaw *flaw, bool lacks_memory, const char *cause) {
    if (lacks_memory) {
        http_flaw_set(flaw, 503, "out of memory");
    } else {
        http_flaw_set(flaw, 400, "the body cannot be decoded by its Content-Encoding: %s", cause);
    }
}

/* This and the next return how many of the piece's PIECE_BYTES they filled. */
static size_t read_zlib(decoder *d, void *piece, http_flaw *flaw) {
    z_stream *z = &d->zlib;
    z->next_in = (const Bytef *)d->rest.ptr;
    z->avail_in = (uInt)d->rest.len;
    z->next_out = piece;
    z->avail_out = PIECE_BYTES;
    const int status = inflate(z, Z_NO_FLUSH);
    d->rest = str_slice(d->rest, d->rest.len - z->avail_in, d->rest.len);
    d->is_at_end = status == Z_STREAM_END;
    if (d->is_at_end) {
        inflateReset(z);
    } else if (status != Z_OK && status != Z_BUF_ERROR) {
        refuse(flaw, status == Z_MEM_ERROR, z->msg != NULL ? z->msg : zError(status));
    }
    return PIECE_BYTES - z->avail_out;
}

static size_t read_zstd(decoder *d, void *piece, http_flaw *flaw) {
    ZSTD_inBuffer in = {d->rest.ptr, d->rest.len, 0};
    ZSTD_outBuffer out = {piece, PIECE_BYTES, 0};
    const size_t status = ZSTD_decompressStream(d->zstd, &out, &in);
    d->rest = str_slice(d->rest, in.pos, d->rest.len);
    d->is_at_end = status == 0;
    if (ZSTD_isError(status)) {
        refuse(flaw, ZSTD_getErrorCode(status) == ZSTD_error_memory_allocation,
               ZSTD_getErrorName(status));
    }
    return out.pos;
}

static void add_piece(decoder *d, strbuf *out, http_flaw *flaw) {
    char piece[PIECE_BYTES];
    const size_t n_bytes = (d->zstd != NULL ? read_zstd : read_zlib)(d, piece, flaw);
    if (flaw->status != 0) {
        return;
    }
    if (!http_body_add(out, (str){piece, n_bytes}, &d->room)) {
        http_flaw_set(flaw, 413, "decoded, the request's body exceeds the limit of %d MiB",
                      HTTP_MAX_BODY_BYTES >> 20);
        return;
    }
    if (out->failed || (n_bytes == 0 && d->rest.len == 0 && !d->is_at_end)) {
        refuse(flaw, out->failed, "it is cut short");
    }
}

void http_decode(http_encoding encoding, str bytes, http_body_shrinker *shrink,
                 http_decoding_watch *watch, void *context, strbuf *out, http_flaw *flaw) {
    decoder d = {.zstd = encoding == HTTP_ZSTD ? ZSTD_createDCtx() : NULL,
                 .rest = bytes,
                 .room.shrink = shrink};
    if (encoding == HTTP_ZSTD ? d.zstd == NULL
                              : inflateInit2(&d.zlib, MAX_WBITS + GZIP_OR_ZLIB_HEADER) != Z_OK) {
        refuse(flaw, true, "");
        return;
    }
    while (flaw->status == 0 && (d.rest.len > 0 || !d.is_at_end)) {
        add_piece(&d, out, flaw);
        if (flaw->status == 0) { /* a frame chooses the size of zstd's window */
            watch(context, out->len + ZSTD_sizeof_DCtx(d.zstd), flaw);
        }
    }
    if (d.zstd != NULL) {
        ZSTD_freeDCtx(d.zstd);
    } else {
        inflateEnd(&d.zlib);
    }
}
