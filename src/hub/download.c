/* download.c: a file grows as blobs/<hash>.incomplete, under the lock that the Hugging Face
 * client takes too, and is hashed as it arrives. */
#include "hub/download.h"

#include <inttypes.h>
#include <stdio.h>

#include "base/log.h"
#include "base/os.h"
#include "hub/check.h"
#include "hub/digest.h"

typedef struct {
    const hub_revision *revision;
    const hub_file *file;
    const char *link, *blob, *partial;
    os_file *stream;
    digest digest;
    uint64_t done_bytes;
    bool is_damaged; /* what arrived cannot be the start of the file */
} download;

/* Starts the hash again, with all that `stream` holds. */
static error_code hash_stream(download *d, const os_file *stream, error_info *err) {
    const bool is_large = strlen(d->file->hash) == SHA256_HEX_DIGITS;
    d->digest = digest_start(is_large ? DIGEST_SHA256 : DIGEST_SHA1);
    char bytes[1 << 16];
    if (!is_large) {
        /* git hashes a header too, with its NUL byte. */
        const int length = snprintf(bytes, sizeof bytes, "blob %" PRIu64, d->file->size_bytes);
        digest_add(&d->digest, (str){bytes, (size_t)length + 1});
    }
    const uint64_t size_bytes = os_file_size_bytes(stream);
    for (d->done_bytes = 0; d->done_bytes < size_bytes;) {
        const size_t n_bytes = size_min(sizeof bytes, size_bytes - d->done_bytes);
        TRY(os_file_read(stream, d->done_bytes, bytes, n_bytes, err));
        digest_add(&d->digest, (str){bytes, n_bytes});
        d->done_bytes += n_bytes;
    }
    return ERROR_NONE;
}

static error_code check(download *d, error_info *err) {
    char hash[SHA256_HEX_DIGITS + 1];
    digest_hex(d->digest, hash);
    d->is_damaged = d->done_bytes != d->file->size_bytes || strcmp(hash, d->file->hash) != 0;
    if (d->is_damaged) {
        return error_set(err, ERROR_IO,
                         "%s is damaged: it has %" PRIu64 " bytes with the checksum %s, where the "
                         "hub lists %" PRIu64 " with %s",
                         d->file->path, d->done_bytes, hash, d->file->size_bytes, d->file->hash);
    }
    return ERROR_NONE;
}

static void report(const download *d) {
    const hub_options *options = d->revision->options;
    if (options->on_progress != NULL) {
        options->on_progress(options->context, d->file->path, d->done_bytes, d->file->size_bytes);
    }
}

static error_code check_start(const download *d, const char *path, error_info *err) {
    if (!str_ends_with(str_from(d->file->path), STR(".gguf"))) {
        return ERROR_NONE;
    }
    os_file *start = NULL;
    TRY(os_file_open(path, OS_FILE_READ, &start, err));
    const error_code code = hub_check_gguf(d->revision->mem, d->revision->options, start, err);
    os_file_close(start);
    return code == ERROR_NONE ? code : error_wrap(err, code, "%s", d->file->path);
}

static error_code receive(void *context, str bytes, error_info *err) {
    download *d = context;
    if (bytes.len > d->file->size_bytes - d->done_bytes) {
        d->is_damaged = true;
        return error_set(err, ERROR_IO,
                         "%s is damaged: it has more than the %" PRIu64 " bytes that the hub lists",
                         d->file->path, d->file->size_bytes);
    }
    TRY(os_file_write(d->stream, bytes.ptr, bytes.len, err));
    digest_add(&d->digest, bytes);
    d->done_bytes += bytes.len;
    if (bytes.len > 0) {
        report(d);
    }
    const bool completes_start =
        d->done_bytes >= HUB_CHECK_BYTES && d->done_bytes - bytes.len < HUB_CHECK_BYTES;
    return completes_start ? check_start(d, d->partial, err) : ERROR_NONE;
}

static error_code complete_stream(download *d, error_info *err) {
    const hub_revision *r = d->revision;
    d->is_damaged = false;
    if (os_file_size_bytes(d->stream) >= HUB_CHECK_BYTES) {
        TRY(check_start(d, d->partial, err));
    }
    TRY(hash_stream(d, d->stream, err));
    if (d->done_bytes < d->file->size_bytes) {
        const char *path =
            arena_printf(r->mem, "%s/resolve/%s/%s", r->repo, r->commit, d->file->path);
        if (path == NULL) {
            return error_memory(err);
        }
        report(d);
        TRY(hub_http_get_file(r->http, path, d->done_bytes, (hub_sink){receive, d}, err));
    }
    TRY(check(d, err));
    return os_file_sync(d->stream, err);
}

static error_code fetch_blob(download *d, error_info *err) {
    TRY(os_file_open(d->partial, OS_FILE_APPEND, &d->stream, err));
    const bool resumes = os_file_size_bytes(d->stream) > 0;
    error_code code = complete_stream(d, err);
    if (d->is_damaged && resumes) {
        log_write(LOG_WARNING, "%s; starting again", err->message);
        code = os_file_truncate(d->stream, 0, err);
        code = code == ERROR_NONE ? complete_stream(d, err) : code;
    }
    os_file_close(d->stream);
    if (d->is_damaged) {
        os_remove(d->partial);
    }
    return code == ERROR_NONE ? os_rename(d->partial, d->blob, err) : code;
}

static bool has_right_content(download *d, const char *path) {
    error_info ignored;
    os_file *stream = NULL;
    const bool right = hub_cache_holds(path, d->file) &&
                       os_file_open(path, OS_FILE_READ, &stream, &ignored) == ERROR_NONE &&
                       hash_stream(d, stream, &ignored) == ERROR_NONE &&
                       check(d, &ignored) == ERROR_NONE;
    os_file_close(stream);
    return right;
}

/* The same content in one of the caches that we only read, or NULL. */
static const char *find_elsewhere(download *d) {
    arena *mem = d->revision->mem;
    const hub_cache *cache = d->revision->cache;
    if (cache->folders[1] != NULL) {
        const char *blob = arena_printf(mem, "%s/blobs/%s", cache->folders[1], d->file->hash);
        if (blob != NULL && hub_cache_holds(blob, d->file)) {
            return blob;
        }
    }
    char *flat =
        arena_printf(mem, "%s/%s%s", cache->flat_folder, cache->flat_prefix, d->file->path);
    if (flat == NULL) {
        return NULL;
    }
    for (char *c = flat + strlen(cache->flat_folder) + 1; *c != '\0'; c++) {
        *c = *c == '/' ? '_' : *c;
    }
    return has_right_content(d, flat) ? flat : NULL;
}

/* The link is relative, so that the cache can be moved. */
static error_code link_blob(const download *d, error_info *err) {
    strbuf target = {0};
    for (const char *c = strchr(d->file->path, '/'); c != NULL; c = strchr(c + 1, '/')) {
        strbuf_add(&target, STR("../"));
    }
    strbuf_printf(&target, "../../blobs/%s", d->file->hash);
    const error_code code =
        target.failed ? error_memory(err) : os_symlink(target.ptr, d->link, err);
    strbuf_free(&target);
    /* On a file system without links, the snapshot holds the file itself. */
    return code == ERROR_IO ? os_rename(d->blob, d->link, err) : code;
}

static error_code place_file(download *d, error_info *err) {
    if (hub_cache_holds(d->link, d->file)) {
        return ERROR_NONE; /* another process had the lock */
    }
    os_remove(d->link);
    if (!hub_cache_holds(d->blob, d->file)) {
        const char *found = find_elsewhere(d);
        if (found != NULL && os_real_path(d->revision->mem, found, &found, err) == ERROR_NONE &&
            os_symlink(found, d->link, err) == ERROR_NONE) {
            return ERROR_NONE;
        }
        TRY(fetch_blob(d, err));
    }
    return link_blob(d, err);
}

static error_code make_parent(arena *mem, const char *path, error_info *err) {
    const char *parent = arena_copy(mem, path, (size_t)(strrchr(path, '/') - path));
    return parent != NULL ? os_make_folders(parent, err) : error_memory(err);
}

error_code hub_download(const hub_revision *revision, const hub_file *file, error_info *err) {
    if (file->hash == NULL) {
        return error_set(err, ERROR_IO,
                         "the hub gives no checksum for %s; for a gated model, accept its terms on "
                         "the hub and set HF_TOKEN",
                         file->path);
    }
    arena *mem = revision->mem;
    const hub_cache *cache = revision->cache;
    download d = {
        .revision = revision,
        .file = file,
        .link = arena_printf(mem, "%s%s", revision->snapshot, file->path),
        .blob = arena_printf(mem, "%s/blobs/%s", cache->folders[0], file->hash),
        .partial = arena_printf(mem, "%s/blobs/%s.incomplete", cache->folders[0], file->hash),
    };
    const char *lock_path = arena_printf(mem, "%s/%s.lock", cache->lock_folder, file->hash);
    if (arena_failed(mem)) {
        return error_memory(err);
    }
    TRY(make_parent(mem, lock_path, err));
    TRY(make_parent(mem, d.blob, err));
    TRY(make_parent(mem, d.link, err));
    os_file *lock = NULL;
    TRY(os_file_open(lock_path, OS_FILE_APPEND, &lock, err));
    error_code code = os_file_lock(lock, err);
    if (code == ERROR_NONE) {
        code = place_file(&d, err);
    }
    os_file_close(lock);
    /* A split model's first part may be small, or be there already. */
    return code == ERROR_NONE ? check_start(&d, d.link, err) : code;
}
